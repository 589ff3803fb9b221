package retry

import (
	"cmp"

	"github.com/resilienthttp/resilienthttp/internal/delivery"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// state is one host's retry budget, failed retries and hedging pace, and the package's [stack.Configurable].
type state struct {
	budget   *budget
	futility futility
	hedges   *hedgePace // nil until a Config hedges
}

func init() { stack.Provide(func() stack.Configurable[Config] { return newState() }) }

func newState() *state { return &state{budget: newBudget()} }

// The terms on which net/http may resend a request by itself. They are read and never written.
var (
	readTerms       = delivery.Terms{Read: true, Repeatable: true}
	safeWriteTerms  = delivery.Terms{Repeatable: true}
	plainWriteTerms = delivery.Terms{}
)

func (s *state) Configure(cfg Config) {
	if cfg.Hedge.Enabled && s.hedges == nil {
		s.hedges = new(hedgePace)
	}
}

// Join adds the adapter that turns each call into its attempts. The retries of a call
// with patience are made by persist instead, which goes above the breaker and the limits.
func (s *state) Join(cfg Config, ch *stack.Chain) {
	l := &layer{cfg: cfg, state: s, breaker: ch.Closed, bulkheads: ch.Slots}
	call := l.once
	switch {
	case cfg.Disabled:
	case ch.ObserveOnly:
		call = l.foresee
	default:
		ch.AddCall(stack.AtPersist, l.persist)
		call = l.retry
	}
	ch.Adapter = func(next stack.Sender) stack.Caller {
		l.next = next
		return call
	}
	if cfg.Repeats() {
		ch.Backoff = &stack.Backoff{Base: cfg.BaseDelay, Max: cfg.MaxDelay}
	}
	if cfg.MaxRetryAfter > defaultMaxRetryAfter {
		ch.LongestWait = max(ch.LongestWait, cfg.MaxRetryAfter)
	}
}

type layer struct {
	*state
	cfg       Config
	breaker   func(*stack.Tenant) (closed bool) // nil if there is none
	bulkheads []stack.Slots
	next      stack.Sender
}

// breakerOpen reports whether the breaker that c has passed lets no retry through.
func (l *layer) breakerOpen(c *stack.Call) bool { return l.breaker != nil && !l.breaker(c.Tenant) }

// retry makes attempts until one has a result that stands.
func (l *layer) retry(c stack.Call) stack.Result {
	if r, reloaded := c.TurnBack(); reloaded {
		return r
	}
	if c.Repeater != nil {
		return c.Repeater.Attempt(c)
	}
	s := series{layer: l, call: c}
	return s.run(s.retry)
}

// once makes a single attempt. Since no retry of ours will follow, net/http may
// resend a request that is safe to repeat about as often as we would have.
func (l *layer) once(c stack.Call) stack.Result {
	if r, reloaded := c.TurnBack(); reloaded {
		return r
	}
	terms := termsFor(&c, l.cfg.repeatable(&c))
	if terms.Repeatable {
		terms = new(*terms)
		terms.Resends = defaultAttempts - 1
	}
	return l.next(stack.Attempt{Call: c, Number: 1, Guard: terms})
}

func termsFor(c *stack.Call, repeatable bool) *delivery.Terms {
	switch {
	case stack.IsRead(c.Req) && canReplay(c.Req): // any other needs to know whether it left
		return &readTerms
	case repeatable:
		return &safeWriteTerms
	}
	return &plainWriteTerms
}

// foresee is the adapter under ObserveOnly. It makes one attempt, and notes whether another would have followed.
// Since nobody can say whether that would have failed, it spends nothing from the budget.
func (l *layer) foresee(c stack.Call) stack.Result {
	s := series{layer: l, call: c, latest: l.once(c)}
	s.safe = l.cfg.repeatable(&c) || l.cfg.GenerateKeys && !isPlainPutOrDelete(c.Req)
	s.most = cmp.Or(c.Options.MaxAttempts, l.cfg.MaxAttempts)
	if s.countLatest(); !s.worthRetrying() {
		return s.latest
	}
	if withheld := s.objection(s.asked()); withheld != "" {
		s.note(transport.KindRetryWithheld, withheld, 0)
	} else {
		s.note(transport.KindWouldRetry, whyRetried(&s.latest), 0)
	}
	s.refundIfPaid()
	return s.latest
}
