package resilienthttp

import (
	"sync"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/coalesce"
	"github.com/resilienthttp/resilienthttp/deadline"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/hosttable"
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

	coalesce coalesce.State
	resume   resume.State
	retry    retry.State
	plan     atomic.Pointer[plan]

	mu sync.Mutex // held to compile, and for the fields below
	scopes
	mode       breaker.Mode
	partitions atomic.Pointer[hosttable.Table[*partition]] // nil until a call has one
}

// newService runs under the host table's lock, so it may report nothing.
func (t *Transport) newService(addr hostname.Addr) *service {
	s := &service{addr: addr}
	s.Name, s.limiter.Shared = addr.String(), &t.limiters
	t.adopt(s, t.rules.Load().match(addr))
	t.controls.apply(s)
	s.Listener, s.Followers = t.listener, t.observers.followers()
	return s
}

// compile returns the chain of r, under the given breaker and limits. The lock of s must be held.
//
// This is the one place that knows the order of the layers. A layer that is
// switched off is nil, and left out.
func (t *Transport) compile(s *service, r *route, gate *breaker.State, limits allLimits) *stack.Route {
	p := &r.policy
	respond, stale := fallback.Layers(p.Fallback, &t.cache, r.opaque())
	totalTimeout, attemptTimeout := timeout.Layers(p.Timeout, p.longestWait())
	resumeFrom, resumeBodies := resume.Layers(p.Resume, &s.resume, p.Retry.Repeats(), p.Retry.BaseDelay, p.Retry.MaxDelay)
	paceRefusals, circuit, watchFirst := breaker.Layers(p.Breaker, gate)
	gate.SetMode(s.mode)
	persist, retries := retry.Layers(p.Retry, &s.retry, gate, limits)
	var queues stack.CallLayer
	var paceAttempts []limiter.Limit
	var measureLoad stack.AttemptLayer
	for _, l := range limits { // a route's come first, so that its flood spends nothing of the host's
		queues = stack.Nest(queues, l.paceCalls, l.slots) // waiting for a token holds no slot
		paceAttempts, measureLoad = append(paceAttempts, l.paceAttempts...), stack.Nest(measureLoad, l.measureLoad)
	}

	chain := stack.Chain{
		Pattern:  r.route.Text,
		Patience: p.Patience,
		Calls: []stack.CallLayer{
			paceRefusals,   // slows only the refusals that no fallback has covered
			respond, stale, // cover every failure and refusal below
			t.controls.shed(p.Priority),
			resumeFrom,   // where a request for the rest of a body starts: it gets no fallback
			totalTimeout, // its time includes the waits below
			coalesce.Layer(p.Coalesce, &s.coalesce, fallback.Callers(p.Fallback, r.opaque())), // a call that joins another spends nothing below
			resumeBodies,
			persist, // a call with patience passes the layers below for each attempt, so it holds no slot in between
			circuit, // so that no call queues for a host that is down
			queues,
		},
		Adapter: retries,
		Attempts: []stack.AttemptLayer{
			watchFirst,                        // turns back a call whose breaker opened while it was queued
			limiter.Attempts(paceAttempts...), // keeps retries, and calls that leave a queue together, to the rate
			measureLoad,
			r.balance,                  // after the waits, which are no endpoint's doing
			deadline.Layer(p.Deadline), // after every wait, so that the time left is current
			numberAttempts(p),
			attemptTimeout,
		},
	}
	return stack.NewRoute(&s.Service, chain, r.base, p.Classify)
}

func (s *service) policy() *Policy { return &s.plan.Load().policy }

// Pinned implements hosttable.Value.
func (s *service) Pinned() bool { return s.Named.Load() }

// Busy implements hosttable.Value. A response body that holds a slot keeps its host.
func (s *service) Busy() bool { return s.bulkhead.Stats().InFlight > 0 }
