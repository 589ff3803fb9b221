package resilienthttp

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/hosttable"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/transport"
)

// maxHosts is how many hosts are remembered, beside those that a pattern names exactly.
const maxHosts = 10_000

type decorator = stack.Decorator

// Transport is an http.RoundTripper that keeps a stack of layers for each host.
// It is safe for concurrent use, and should be shared: what it learns of a host
// is what protects the next call.
type Transport struct {
	decorator
	base      http.RoundTripper
	rules     atomic.Pointer[rules]
	swapping  sync.Mutex // held by the reload that is replacing the rules
	observers observers
	listener  func(context.Context, transport.Event) // nil if nobody observes
	cache     fallback.State
	limiters  limiter.Shared
	hosts     *hosttable.Table[*service]
	controls  controls
}

// New returns a Transport around next. It panics if [Validate] would fail.
//
// A nil next means [transport.NewBase] over http.DefaultTransport. If that is itself
// from this module, its base is used. If it is no *http.Transport, or is replaced
// later, as by a test's mock, it is used as it is.
func New(next http.RoundTripper, opts ...Option) *Transport {
	o := collect(opts)
	rules, err := newRules(o)
	if err != nil {
		panic(err)
	}
	if next == nil {
		idle := stack.IdleConns
		for _, r := range rules.withRoutes() {
			idle = max(idle, r.policy.Bulkhead.MaxConcurrent)
		}
		next = stack.DefaultBase(idle)
	}
	if err := rules.bind(next); err != nil {
		panic(err)
	}
	t := &Transport{decorator: stack.Over(next), base: next, observers: o.observers, listener: o.observers.listener()}
	t.rules.Store(&rules)
	t.hosts = hosttable.New(maxHosts, t.newService)
	o.observers.watch(t)
	return t
}

// NewClient returns a client around New(nil, opts...).
func NewClient(opts ...Option) *http.Client { return &http.Client{Transport: New(nil, opts...)} }

// RoundTrip sends req under its host's policy. A status from the host, a 503
// too, is a response and not an error. Our own errors are
// [*transport.RejectedError] and [*transport.TimeoutError].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	addr, ok := hostname.Of(req.URL)
	if !ok {
		return t.base.RoundTrip(req) // no host to guard: it is malformed, or for another scheme
	}
	if stack.CameBack(t.base, req) {
		return t.base.RoundTrip(req)
	}
	entry := t.hosts.Acquire(addr)
	defer entry.Release()
	if plan := entry.Value.plan.Load(); plan.direct {
		return plan.chain.RoundTrip(req)
	}
	return t.dispatch(entry.Value, req)
}

// CloseIdleConnections closes the idle connections of the transport underneath.
func (t *Transport) CloseIdleConnections() { t.decorator.CloseIdleConnections() }
