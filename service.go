package resilienthttp

import (
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/balance"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/coalesce"
	"github.com/resilienthttp/resilienthttp/deadline"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/resume"
	"github.com/resilienthttp/resilienthttp/retry"
	"github.com/resilienthttp/resilienthttp/timeout"
)

// service is what the client knows of one name and port. It lasts as long as the
// host is remembered, whatever becomes of its policy.
type service struct {
	stack.Service
	addr hostname.Addr

	breaker  breaker.State
	limiter  limiter.State
	bulkhead bulkhead.State
	retry    retry.State
	balance  balance.State
	coalesce coalesce.State

	route atomic.Pointer[route]
}

// route is a policy, compiled over a service's state.
type route struct {
	*stack.Route
	policy *Policy
}

// newService runs under the host table's lock, so it may report nothing.
func (t *Transport) newService(addr hostname.Addr) *service {
	rule := t.rules.match(addr)
	s := &service{addr: addr}
	s.Name, s.Named = addr.String(), rule.exact()
	s.limiter.Shared = &t.limiters
	t.compile(s, rule)
	t.controls.apply(s)
	s.Listener = t.listener
	return s
}

// compile puts s under the policy of rule. Calls in flight end under the policy
// that they began with, and all state stays.
//
// This is the one place that knows the order of the layers. A layer that is
// switched off is nil, and left out.
func (t *Transport) compile(s *service, rule *rule) {
	p := &rule.policy
	respond, stale := fallback.Layers(p.Fallback, &t.cache, rule.opaque)
	totalTimeout, attemptTimeout := timeout.Layers(p.Timeout, p.longestWait())
	circuit, watchFirst := breaker.Layers(p.Breaker, &s.breaker)
	paceCalls, paceAttempts := limiter.Layers(p.Limiter, &s.limiter)
	slots, measureLoad := bulkhead.Layers(p.Bulkhead, &s.bulkhead)
	resumeFrom, resumeBodies := resume.Layers(p.Resume, p.Retry.Repeats(), &s.retry)

	chain := stack.Chain{
		Calls: []stack.CallLayer{
			t.observeCalls(), // sees what the caller gets
			respond, stale,   // cover every failure and refusal below
			t.controls.shed(p.Priority),
			resumeFrom,   // where a request for the rest of a body starts: it gets no fallback
			totalTimeout, // its time includes the waits below
			coalesce.Layer(p.Coalesce, &s.coalesce, fallback.Callers(p.Fallback, rule.opaque)), // a call that joins another spends nothing below
			resumeBodies,
			circuit,   // so that no call queues for a host that is down
			paceCalls, // before slots, so that waiting for a token holds none
			slots,
		},
		Adapter: retry.Layer(p.Retry, &s.retry, &s.breaker, &s.bulkhead),
		Attempts: []stack.AttemptLayer{
			watchFirst,   // turns back a call whose breaker opened while it was queued
			paceAttempts, // keeps retries, and calls that leave a queue together, to the rate
			measureLoad,
			balance.Layer(p.Balance, &s.balance, t.base), // after the waits, which are no endpoint's doing
			deadline.Layer(p.Deadline),                   // after every wait, so that the time left is current
			numberAttempts(p),
			attemptTimeout,
		},
	}
	s.route.Store(&route{stack.NewRoute(&s.Service, chain, rule.base, p.Classify), p})
}

func (s *service) policy() *Policy { return s.route.Load().policy }

// Pinned implements hosttable.Value.
func (s *service) Pinned() bool { return s.Named }

// Busy implements hosttable.Value. A response body that holds a slot keeps its host.
func (s *service) Busy() bool { return s.bulkhead.Stats().InFlight > 0 }
