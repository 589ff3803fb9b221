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
// a call waits in Calls for a reservation, and its attempt is charged in Attempts.
//
// For example, if the limit has room for 5 requests and 3 are reserved, 2 more
// calls get a reservation and the next call waits.
type Gate struct {
	// The lock guards both queues, the limit and Overbook.
	sync.Mutex
	Calls, Attempts *Queue
	// Overbook is how many reservations may exist even while the limit has no room.
	Overbook int

	limit    Meter
	reserved int // calls that have left Calls, and retries, that are not yet charged
}

// Init makes g guard limit. Waits and refusals are reported with reason.
func (g *Gate) Init(reason transport.Reason, limit Meter) {
	g.limit = limit
	g.Calls = newQueue(reason, &g.Mutex, reservations{g})
	g.Attempts = newQueue(reason, &g.Mutex, limit)
}

// reservations is the Meter of Gate.Calls: the limit, less what is reserved.
type reservations struct{ gate *Gate }

func (r reservations) Wait(now time.Time, nth int) time.Duration {
	if nth += r.gate.reserved; nth > r.gate.Overbook {
		return r.gate.limit.Wait(now, nth)
	}
	return 0
}

func (r reservations) Take(time.Time) bool {
	r.gate.reserved++
	return true
}

// Reserve makes a reservation without waiting, for an attempt that has none.
func (g *Gate) Reserve() {
	g.Lock()
	defer g.Unlock()
	g.reserved++
}

// Release ends a reservation, whether or not its request was charged.
func (g *Gate) Release() {
	g.Lock()
	defer g.Unlock()
	g.reserved--
	g.Calls.wake()
}

// TakeReserved ends a reservation, and charges its request if the limit still has room.
func (g *Gate) TakeReserved() bool {
	g.Lock()
	defer g.Unlock()
	now := time.Now()
	g.reserved--
	g.Calls.wake()
	return g.limit.Wait(now, 1) == 0 && g.limit.Take(now)
}

// TakeSurplus charges a request if the limit has room beyond all reservations and waiting calls.
func (g *Gate) TakeSurplus() bool {
	g.Lock()
	defer g.Unlock()
	now := time.Now()
	return g.limit.Wait(now, g.reserved+g.Calls.waiting+1) == 0 && g.limit.Take(now)
}

// Wake tells the waiters that the limit has changed. The lock must be held.
func (g *Gate) Wake() {
	g.Attempts.wake()
	g.Calls.wake()
}

// A Ticket carries a call's reservation from the call layer to the attempt layer,
// in the request's context. A nested call that inherits the context gets a ticket
// of its own from the call layer.
type Ticket struct {
	Reserved bool // the reservation is still waiting for the first attempt
}

// Redeem reports whether a gets the reservation, which a must then end. Only the
// first attempt does.
func (t *Ticket) Redeem(a *stack.Attempt) bool {
	if a.Number > 1 || !t.Reserved {
		return false
	}
	t.Reserved = false
	return true
}

// Cancel ends the reservation if no attempt has redeemed it, as when the bulkhead refused the call.
func (t *Ticket) Cancel(g *Gate) {
	if t.Reserved {
		t.Reserved = false
		g.Release()
	}
}
