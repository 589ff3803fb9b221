package retry

import (
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/delivery"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// State is one host's retry budget and hedging pace, which outlast any Config.
// Package resilienthttp keeps one for each host; a program uses [New]. The zero
// value is ready for [Layer].
type State struct {
	budget    budget
	lastProbe atomic.Int64 // the mono.Time at which a rescue last went as a probe; see claimProbe
	hedges    *hedgePace   // nil until a Config hedges
}

// Spend pays for one repeat that another layer sends, if the budget allows it.
func (s *State) Spend() bool { return s.budget.spend() }

type (
	// gate says whether the host's breaker lets retries pass.
	gate interface{ Closed() bool }
	// slots provides the bulkhead slot that a second request in flight needs.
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

// Layer returns the adapter that turns each call into its attempts.
func Layer(cfg Config, s *State, breaker gate, bulkhead slots) stack.Adapter {
	if cfg.Hedge.Enabled && s.hedges == nil {
		s.hedges = new(hedgePace)
	}
	return func(next stack.Sender) stack.Caller {
		l := &layer{cfg: cfg, State: s, breaker: breaker, bulkhead: bulkhead, next: next}
		if cfg.Disabled {
			return l.once
		}
		return l.retry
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
	s := series{layer: l, call: c}
	s.begin()
	for s.worthRetrying() {
		delay, withheld := s.plan()
		if withheld == "" {
			withheld = s.backOff(delay)
		}
		if withheld == "" {
			withheld = s.sendAgain(delay)
		}
		if withheld == "" {
			continue
		}
		s.refundIfPaid()
		if withheld == stopped {
			s.abandon()
		} else {
			s.note(transport.KindRetryWithheld, withheld, 0)
		}
		break
	}
	if s.history != nil {
		s.latest = s.history.best(s.latest, s.call.OnlyReads)
	}
	s.latest.Sends, s.latest.MayHaveArrived = s.sends, s.arrived
	return s.latest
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
