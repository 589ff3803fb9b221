package retry

import (
	"github.com/resilienthttp/resilienthttp/internal/delivery"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// State is one host's retry budget, failed retries and hedging pace, which outlast any
// Config. Package resilienthttp keeps one for each host; a program uses [New]. The zero
// value is ready for [Layers].
type State struct {
	budget   budget
	futility futility
	hedges   *hedgePace // nil until a Config hedges
}

type (
	// gate says whether the host's breaker lets retries pass.
	gate interface{ Closed() bool }
	// slots provides the bulkhead slot that a hedge needs.
	slots interface {
		TryAcquire() bool
		Release()
	}
)

// unguarded stands in for the breaker and the bulkhead of a lone decorator.
type unguarded struct{}

func (unguarded) Closed() bool     { return true }
func (unguarded) TryAcquire() bool { return true }
func (unguarded) Release()         {}

// The terms on which net/http may resend a request by itself. They are read and never written.
var (
	readTerms       = delivery.Terms{Read: true, Repeatable: true}
	safeWriteTerms  = delivery.Terms{Repeatable: true}
	plainWriteTerms = delivery.Terms{}
)

// Layers returns the adapter that turns each call into its attempts, for one chain. The retries
// of a call with patience are made by persist instead, which goes above the breaker and the limits.
func Layers(cfg Config, s *State, breaker gate, bulkhead slots) (persist stack.CallLayer, adapter stack.Adapter) {
	if cfg.Hedge.Enabled && s.hedges == nil {
		s.hedges = new(hedgePace)
	}
	l := &layer{cfg: cfg, State: s, breaker: breaker, bulkhead: bulkhead}
	call := l.once
	if !cfg.Disabled {
		persist, call = l.persist, l.retry
	}
	return persist, func(next stack.Sender) stack.Caller {
		l.next = next
		return call
	}
}

type layer struct {
	*State
	cfg      Config
	breaker  gate
	bulkhead slots
	next     stack.Sender
}

// retry makes attempts until one has a result that stands.
func (l *layer) retry(c stack.Call) stack.Result {
	if c.Repeater != nil {
		return c.Repeater.Attempt(c)
	}
	s := series{layer: l, call: c}
	return s.run(s.retry)
}

// once makes a single attempt. Since no retry of ours will follow, net/http may
// resend a request that is safe to repeat about as often as we would have.
func (l *layer) once(c stack.Call) stack.Result {
	terms := termsFor(&c, l.cfg.repeatable(&c))
	if terms.Repeatable {
		terms = new(*terms)
		terms.Resends = defaultAttempts - 1
	}
	return l.next(stack.Attempt{Call: c, Number: 1, Guard: terms})
}

func termsFor(c *stack.Call, repeatable bool) *delivery.Terms {
	switch {
	case stack.IsRead(c.Req):
		return &readTerms
	case repeatable:
		return &safeWriteTerms
	}
	return &plainWriteTerms
}
