package pace

import (
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Gate guards a limit that is counted elsewhere, by a fleet's store or by the
// server. Such a limit can be charged only once for a request, as the attempt is
// sent. But by then the call holds a bulkhead slot, so the long wait comes earlier:
// a call waits for a reservation, and its attempt is charged in the queue Attempts.
//
// If the limit is itself a [Holds], the gate's charge only holds a turn there, which [Attempts] spends.
//
// For example, if the limit has room for 5 requests and 3 are reserved, 2 more
// calls get a reservation and the next call waits.
type Gate struct {
	// The lock guards both queues, the limit and Reserved.
	sync.Mutex
	calls, Attempts Queue
	// Reserved holds a turn for each call with a reservation, and each retry, that is not yet charged.
	Reserved Holds
}

// Init makes g guard limit. Waits and refusals are reported with reason.
func (g *Gate) Init(reason transport.Reason, limit Meter) {
	g.Reserved = Holds{Limit: limit, Queue: &g.calls, Wake: g.calls.wake}
	g.calls = Queue{reason: reason, mu: &g.Mutex, meter: &g.Reserved}
	g.Attempts = Queue{reason: reason, mu: &g.Mutex, meter: charges{limit, g}}
}

// charges is the Meter of Gate.Attempts. It ends a request's reservation as it charges
// the request, or a waiting call could count that request twice and be refused.
type charges struct {
	Meter
	gate *Gate
}

func (c charges) Take(now time.Time) (taken bool) {
	if taken = c.Meter.Take(now); taken {
		c.gate.Reserved.releaseLocked()
	}
	return taken
}

// Charge is [Queue.await] in g.Attempts, for an attempt with a reservation. It always ends the reservation.
func (g *Gate) Charge(c stack.Call, maxWait time.Duration, fetch func() bool) (delay time.Duration, refusal *stack.Result) {
	var charged bool
	defer func() {
		if !charged { // also after a panic
			g.Reserved.release()
		}
	}()
	delay, refusal = g.Attempts.await(c, maxWait, fetch)
	charged = refusal == nil
	return delay, refusal
}

// Reserve makes a reservation without waiting, for an attempt that has none.
func (g *Gate) Reserve() {
	g.Lock()
	defer g.Unlock()
	g.Reserved.count++
}

// TakeReserved ends a reservation, and takes a turn for its request if the limit still has room.
func (g *Gate) TakeReserved() bool {
	g.Lock()
	defer g.Unlock()
	g.Reserved.releaseLocked()
	return g.takeIfRoomFor(1)
}

// TakeSurplus takes a turn if the limit has room beyond all reservations and waiting calls.
func (g *Gate) TakeSurplus() bool {
	g.Lock()
	defer g.Unlock()
	return g.takeIfRoomFor(g.Reserved.count + g.calls.Waiting() + 1)
}

func (g *Gate) takeIfRoomFor(n int) bool {
	now, limit := time.Now(), g.Reserved.Limit
	return limit.Wait(now, n) == 0 && limit.Take(now)
}

// Wake tells the waiters that the limit has changed. The lock must be held.
func (g *Gate) Wake() {
	g.Attempts.wake()
	g.calls.wake()
}

// A Ticket carries a call's reservation from the call layer to the attempt layer,
// in the request's context. A nested call that inherits the context gets a ticket
// of its own from the call layer.
type Ticket struct {
	gate *Gate // where the reservation is, or nil if there is none
}

// Reserve returns nil once t has a reservation at g. Its arguments are as for
// [Queue.await]. An observer may panic in it, so defer Cancel first.
func (t *Ticket) Reserve(g *Gate, c stack.Call, maxWait time.Duration, fetch func() bool) (refusal *stack.Result) {
	delay, refusal := g.calls.await(c, maxWait, fetch)
	if refusal == nil {
		t.gate = g
		g.calls.Report(c, delay)
	}
	return refusal
}

// Redeem reports whether a gets the reservation, which a must then end. Only the first
// attempt does, so a hedge never touches t. A first attempt that a later layer has sent
// back comes here again, and gets none.
func (t *Ticket) Redeem(a *stack.Attempt) bool {
	if a.Extra || t.gate == nil {
		return false
	}
	t.gate = nil
	return true
}

// Cancel ends the reservation if no attempt has redeemed it, as when the bulkhead refused the call.
func (t *Ticket) Cancel() {
	if t.gate != nil {
		t.gate.Reserved.release()
	}
}
