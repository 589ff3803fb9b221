package fleet

import (
	"cmp"
	"fmt"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter/internal/pace"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Config says which limits are shared, and how.
type Config struct {
	Limits     pace.Limits // the State keeps Limits.Windows, which must not change afterwards
	Store      Store
	LocalShare float64 // the part of the limits to keep to while the store fails; above 0
	Strict     bool    // refuse requests while the store fails
	MaxWait    time.Duration
}

type ticket struct {
	pace.Ticket
	waitLeft time.Duration // the part of MaxWait that is left for the first attempt
}

// admitCall waits for a reservation. The caller must cancel the ticket when the call ends.
func (s *State) admitCall(cfg *Config, c stack.Call) (t *ticket, delay time.Duration, refusal *stack.Result) {
	cutoff := mono.Now().Add(cfg.MaxWait)
	// A call that the local share refuses must probe too, or a spent share would outlast the outage.
	probe := func() bool { return s.probe(cfg.Store, c) }
	probe()
	if delay, refusal = s.gate.Calls.Await(c, max(mono.Until(cutoff), 0), probe); refusal != nil {
		s.reportHealth(c)
		s.countRefusal()
		return nil, 0, refusal
	}
	return &ticket{pace.Ticket{Reserved: true}, mono.Until(cutoff)}, delay, nil
}

// admitAttempt returns nil once the attempt has its turn.
func (s *State) admitAttempt(cfg *Config, a *stack.Attempt, t *ticket) (refusal *stack.Result) {
	c, maxWait := a.Call, t.waitLeft
	if !t.Redeem(a) { // a retry or a hedge
		s.gate.Reserve()
		maxWait = cfg.MaxWait
	}
	defer s.gate.Release()

	// Probe before joining the queue, so that no other request waits for a store that may still hang.
	s.probe(cfg.Store, c)
	before, _ := s.reportHealth(c)
	delay, refusal := s.gate.Attempts.Await(c, maxWait, func() bool { return s.fetch(cfg.Store, c) })
	after, strict := s.reportHealth(c)
	if after.fault != "" {
		c.Note(transport.Event{Kind: transport.KindFleetBypassed, Reason: after.fault})
	}
	if refusal != nil {
		s.countRefusal()
		return refusal
	}
	// In strict mode a failing store lets every waiter out of the queue without a
	// turn. So refuse if the store was failing at any time during the wait.
	if strict && (before.fault != "" || after.outages != before.outages) {
		cause := fmt.Errorf("%w: the fleet's store is failing (%s)", pace.ErrLimited, cmp.Or(after.fault, before.fault, transport.ReasonError))
		return new(c.Refuse(cause, transport.ReasonFleetDown, transport.Rule{Name: transport.RuleStrict}, time.Until(after.probeAt)))
	}
	s.gate.Attempts.Report(c, delay)
	return nil
}

// reportHealth tells the observer if the store's health has changed. It returns
// that health, and whether the queue is in strict mode, which a later Config than
// the call's own may have decided.
func (s *State) reportHealth(c stack.Call) (h health, strict bool) {
	s.gate.Lock()
	h, strict = s.health, s.strict
	s.health.reported = h.fault
	s.gate.Unlock()
	if h.reported != h.fault {
		c.Note(transport.Event{Kind: transport.KindFleet, Reason: cmp.Or(h.fault, transport.ReasonResumed)})
	}
	return h, strict
}
