package limiter

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// fleet is what one replica knows of limits that a store counts. It is the [meter]
// behind its own gate, whose lock guards every field below the gate.
//
// A turn is a moment at which one request may go, and a booking is one round trip
// to the store for a batch of turns. The first waiting attempt books for all that
// wait behind it, so a replica has at most one booking under way and holds one batch.
// While the store fails, the replica keeps to a local share of the limits. When the
// store is back, the replica reports what it sent, and keeps to its share until the
// other replicas have had time to do the same.
type fleet struct {
	underWay *atomic.Int64 // bookings, for all the hosts of the client
	outage   stack.Line    // of the calls with patience that wait for a failing store

	gate
	Fleet
	booked bookings
	share  localShare
	health health
}

// newFleet returns a fleet with no turns, and a store that is assumed to work.
func newFleet(underWay *atomic.Int64) *fleet {
	f := &fleet{underWay: underWay, outage: stack.NewLine()}
	f.gate = newGate(f, transport.ReasonRateLimited)
	f.calls.fetch = f.probe
	f.attempts.fetch = func(c stack.Call) bool { return f.bookForWaiters(c) || f.probe(c) }
	f.attempts.spend = f.spend
	return f
}

// set adopts limits, also for the requests that are already waiting. Booked turns, the
// store's health and what is spent of the local share all stay.
func (f *fleet) set(limits limitSet, cfg Fleet) {
	f.mu.Lock()
	defer f.mu.Unlock()
	part := cmp.Or(cfg.LocalShare, 0.25)
	f.Fleet, f.lifted = cfg, false
	f.booked.set(limits, part)
	f.share.set(time.Now(), limits, part)
	// Let enough calls wait for a booking to keep the whole rate going through
	// a slow round trip: at 1,000 a second and 50 ms, that is 50 calls.
	f.overbook = int(min(max(limits.Rate*storeTimeout.Seconds(), 1), maxBatch))
}

// wait implements [meter].
func (f *fleet) wait(now time.Time, nth int) time.Duration {
	switch brief := maxBackoff - now.Sub(f.health.failedAt); {
	case f.health.fault == "":
		// An overdue turn is kept for a waiter that is merely slow to wake. Just after an outage it is
		// not, since the local share may have held the waiter back for much longer.
		if f.attempts.line.Len() == 0 || now.Sub(f.health.settledAt) < maxKeep {
			f.booked.lapse(now)
		}
		return max(f.booked.wait(now, nth), f.heldBack(now, nth))
	case f.Strict:
		return 0 // hold refuses the request, with a reason that names the store
	case brief > 0: // the store may be back in a moment, so a request beyond the share is not yet refused
		return min(f.share.wait(now, nth), brief)
	}
	return f.share.wait(now, nth)
}

// take implements [meter]. A booked turn cannot be given back, so spend has counted the request already.
func (*fleet) take(time.Time) {}

// spend uses a booked turn or, while the store fails, the local share. It reports false if the store must be asked first.
func (f *fleet) spend(now time.Time) bool {
	switch {
	case f.health.probeDue(): // the store may be back, and others may be booking
		return false
	case f.health.fault == "":
		if len(f.booked.turns) == 0 {
			return false
		}
		f.booked.turns = f.booked.turns[1:]
		f.share.record(now, true)
	case !f.Strict:
		f.share.record(now, false)
	}
	return true
}

// heldBack returns how long the share holds back the nth request, once the store is back.
func (f *fleet) heldBack(now time.Time, nth int) time.Duration {
	if left := f.health.settledAt.Sub(now); left > 0 && !f.Strict {
		return min(f.share.wait(now, nth), left)
	}
	return 0
}

// hold returns nil once an attempt has its turn. In strict mode it also refuses the attempt
// while the store fails, or sends it back if its call would rather wait.
func (f *fleet) hold(t *ticket, c *stack.Call, limit mono.Time) (refusal *stack.Result) {
	before, _ := f.report(c, false)
	refusal = t.claims[atRate].await(c, &f.attempts, limit)
	after, strict := f.report(c, refusal != nil)
	if after.fault != "" {
		c.Note(transport.Event{Kind: transport.KindFleetBypassed, Reason: after.fault})
	}
	// In strict mode a failing store lets every waiter out of the line without a
	// turn. So refuse if the store was failing at any time during the wait.
	failed := before.fault != "" || after.failedAt.After(before.failedAt)
	switch {
	case refusal != nil || !strict || !failed || t.outdated():
		return refusal
	case t.ofCall() && t.maxWait == defaultMaxWait && c.PatienceLeft() > 0:
		return t.sendBack()
	}
	cause := fmt.Errorf("%w: the fleet's store is failing (%s)", ErrLimited, cmp.Or(after.fault, before.fault, transport.ReasonError))
	return new(c.Refuse(cause, transport.ReasonFleetDown, transport.Rule{Name: transport.RuleStrict}, time.Until(after.probeAt)))
}

// awaitStore waits while the store of a strict fleet fails, until the patience or the
// context of c ends. The first of the waiting calls probes the store.
func (f *fleet) awaitStore(t *ticket, c *stack.Call) {
	c.Wait(transport.ReasonFleetDown, func(again bool) stack.Ruling {
		if again {
			f.probe(*c)
		}
		h, strict := f.report(c, false)
		if !strict || h.fault == "" || t.outdated() {
			return stack.Ruling{}
		}
		rule, nextProbe := transport.Rule{Name: transport.RuleStrict}, mono.Now().Add(max(time.Until(h.probeAt), fetchEvery))
		return stack.Ruling{Cause: ErrLimited, Rule: rule, Until: c.PatientUntil(), Again: nextProbe, Line: f.outage}
	})
}

// report counts c if it was refused, and tells the observer if the store's health has
// changed. It returns that health, and whether the fleet is strict.
func (f *fleet) report(c *stack.Call, refused bool) (h health, strict bool) {
	f.mu.Lock()
	h, strict = f.health, f.Strict
	f.health.reported = h.fault
	if refused {
		f.booked.refused++
	}
	f.mu.Unlock()
	if h.reported != h.fault {
		c.Note(transport.Event{Kind: transport.KindFleet, Reason: cmp.Or(h.fault, transport.ReasonResumed)})
	}
	return h, strict
}

// bookForWaiters books turns for the waiting attempts, if they have none and a booking is
// due. It reports whether the store was asked.
func (f *fleet) bookForWaiters(c stack.Call) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	now, within := time.Now(), max(mono.Until(f.attempts.latestCutoff), 0)
	count := f.booked.wanted(now, f.attempts.line.Len(), within)
	// Just after an outage, book only as many turns as the local share would let go now.
	for count > 0 && f.heldBack(now, count) > 0 {
		count /= 2
	}
	if count == 0 || f.health.fault != "" {
		return false
	}
	f.book(c, count, within)
	return true
}

// probe tries a failing store again if that is due, and reports whether it did.
func (f *fleet) probe(c stack.Call) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.health.startProbe() {
		return false
	}
	count := 1                                        // so that a store which can read but not write fails the probe
	if !f.Strict && f.share.wait(time.Now(), 1) > 0 { // the local share would hold the request back, and waste its turn
		count = 0
	}
	f.book(c, count, 0)
	if f.health.fault == "" && f.share.unreported > 0 {
		f.book(c, 0, 0) // the store is back, so report what was sent without it
	}
	return true
}

// book makes one booking for all waiters. The lock must be held.
func (f *fleet) book(c stack.Call, count int, within time.Duration) {
	b := Booking{Host: c.Service.NameFor(c.Req), Count: count, Within: min(within, MaxAhead)}
	forecast := f.booked.forecast // if the limits change meanwhile, the answer must not go into their new forecast
	if a := f.ask(c.Req.Context(), b, mono.Until(c.Deadline)); a != nil && count > 0 {
		f.booked.add(a, forecast)
	}
}
