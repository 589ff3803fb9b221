package fleet

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter/internal/pace"
	"github.com/resilienthttp/resilienthttp/transport"
)

// storeDownError sends a call with patience back from an attempt layer to the call layer of the same
// limit. A route and its host may each have one.
type storeDownError struct{ of *layers }

func (storeDownError) Error() string { return "limiter: the fleet's store is failing" }

// probePoll is how soon a waiting call looks again while another call probes the store.
const probePoll = 100 * time.Millisecond

// Config says which limits are shared, and how.
type Config struct {
	Limits     pace.Limits // the State keeps Limits.Windows, which must not change afterwards
	Store      Store
	LocalShare float64 // the part of the limits to keep to while the store fails; above 0
	Strict     bool    // refuse requests while the store fails
	MaxWait    time.Duration
}

// Layers returns what keeps calls and attempts within the limits of s.
// The Limit works only under the call layer.
func Layers(cfg Config, s *State) (stack.CallLayer, pace.Limit) {
	l := &layers{s, cfg.Store, cfg.MaxWait}
	return l.call, pace.Limit{Await: func(a stack.Attempt, waited time.Duration) (*pace.Holds, time.Duration, *stack.Result) {
		return nil, 0, l.admit(&a, waited)
	}}
}

// layers is also the context key of its tickets.
type layers struct {
	*State
	store   Store
	maxWait time.Duration
}

type ticket struct {
	pace.Ticket
	waitLeft time.Duration // the part of MaxWait that is left for the first attempt
}

// call holds a call until it has a reservation. A call with patience also waits for
// a failing store, where strict mode would refuse it.
func (l *layers) call(next stack.Caller) stack.Caller {
	try := func(c stack.Call) stack.Result {
		t, cutoff := new(ticket), mono.Now().Add(pace.MaxWait(&c, l.maxWait))
		defer t.Cancel()
		// A call that the local share refuses must probe too, or a spent share would outlast the outage.
		probe := func() bool { return l.probe(c) }
		probe()
		if refusal := t.Reserve(&l.gate, c, mono.Until(cutoff), probe); refusal != nil {
			return *refusal
		}
		t.waitLeft = mono.Until(cutoff)
		c.Req = c.Req.WithContext(context.WithValue(c.Req.Context(), l, t))
		return next(c)
	}
	return func(c stack.Call) stack.Result {
		for {
			if r := try(c); r.Err != (storeDownError{l}) { //nolint:errorlint // nothing wraps it
				return r
			}
			if !l.awaitStore(&c) {
				return c.Stopped()
			}
		}
	}
}

// awaitStore waits until the store works again, or the patience of c has ended. The first
// of the waiting calls probes the store. It reports false if the context of c has ended.
func (l *layers) awaitStore(c *stack.Call) bool {
	defer c.Waited(mono.Now(), transport.ReasonFleetDown, transport.Rule{Name: transport.RuleStrict})
	if left := c.PatienceLeft(); left == 0 || !l.outage.Join(c, left) {
		return c.Req.Context().Err() == nil
	}
	defer l.outage.Leave()
	for {
		l.probe(*c)
		h, strict := l.report(*c, false)
		if h.fault == "" || !strict || c.PatienceLeft() == 0 {
			return true
		}
		if !c.Sleep(min(max(time.Until(h.probeAt), probePoll), c.PatienceLeft()), nil) {
			return false
		}
	}
}

// admit returns nil once the attempt has its turn.
func (l *layers) admit(a *stack.Attempt, waited time.Duration) (refusal *stack.Result) {
	c, t := a.Call, a.Req.Context().Value(l).(*ticket)
	before, _ := l.report(c, false)
	maxWait := t.waitLeft
	if !t.Redeem(a) { // a retry or a hedge
		l.gate.Reserve()
		maxWait = l.maxWait
	}
	delay, refusal := l.gate.Charge(c, maxWait-waited, func() bool { return l.fetch(c) || l.probe(c) })
	after, strict := l.report(c, refusal != nil)
	if after.fault != "" {
		c.Note(transport.Event{Kind: transport.KindFleetBypassed, Reason: after.fault})
	}
	if refusal != nil {
		return refusal
	}
	// In strict mode a failing store lets every waiter out of the queue without a
	// turn. So refuse if the store was failing at any time during the wait.
	if strict && (before.fault != "" || after.failedAt.After(before.failedAt)) {
		if !a.Extra && l.maxWait == pace.DefaultMaxWait && c.PatienceLeft() > 0 {
			return &stack.Result{Err: storeDownError{l}}
		}
		cause := fmt.Errorf("%w: the fleet's store is failing (%s)", pace.ErrLimited, cmp.Or(after.fault, before.fault, transport.ReasonError))
		return new(c.Refuse(cause, transport.ReasonFleetDown, transport.Rule{Name: transport.RuleStrict}, time.Until(after.probeAt)))
	}
	l.gate.Attempts.Report(c, delay)
	return nil
}

// report counts c if it was refused, and tells the observer if the store's health has
// changed. It returns that health, and whether the queue is in strict mode, which a
// later Config than the call's own may have decided.
func (s *State) report(c stack.Call, refused bool) (h health, strict bool) {
	s.gate.Lock()
	h, strict = s.health, s.strict
	if s.health.reported = h.fault; refused {
		s.booked.refused++
	}
	s.gate.Unlock()
	if h.reported != h.fault {
		c.Note(transport.Event{Kind: transport.KindFleet, Reason: cmp.Or(h.fault, transport.ReasonResumed)})
	}
	return h, strict
}

// fetch books turns for the waiting attempts, if they have none and a booking is
// due. It reports whether the store was asked.
func (l *layers) fetch(c stack.Call) bool {
	l.gate.Lock()
	defer l.gate.Unlock()
	now, within := time.Now(), max(mono.Until(l.gate.Attempts.LatestCutoff()), 0)
	count := l.booked.wanted(now, l.gate.Attempts.Waiting(), within)
	// Just after an outage, book only as many turns as the local share would let go now.
	for count > 0 && l.heldBack(now, count) > 0 {
		count /= 2
	}
	if count == 0 || l.health.fault != "" {
		return false
	}
	l.book(c, count, within)
	return true
}

// probe tries a failing store again if that is due, and reports whether it did.
func (l *layers) probe(c stack.Call) bool {
	l.gate.Lock()
	defer l.gate.Unlock()
	if !l.health.startProbe() {
		return false
	}
	count := 1                                        // so that a store which can read but not write fails the probe
	if !l.strict && l.share.wait(time.Now(), 1) > 0 { // the local share would hold the request back, and waste its turn
		count = 0
	}
	l.book(c, count, 0)
	if l.health.fault == "" && l.share.unreported > 0 {
		l.book(c, 0, 0) // the store is back, so report what was sent without it
	}
	return true
}

// book makes one booking for all waiters. The lock must be held.
func (l *layers) book(c stack.Call, count int, within time.Duration) {
	b, version := Booking{Host: c.Service.NameFor(c.Req), Count: count, Within: min(within, MaxAhead)}, l.version
	if a := l.ask(c.Req.Context(), l.store, b, mono.Until(c.Deadline)); a != nil && count > 0 {
		l.booked.add(a.came, a.turns, a.next)
	}
	if version != l.version { // the store answered for limits that have since been replaced
		l.booked.forecast = forecast{}
	}
}
