package resilienthttp

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/defaultbase"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/internal/table"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/transport"
)

const (
	// maxHosts is how many hosts are remembered, beside those that a pattern names exactly.
	maxHosts = 10_000
	// maxTenants is how many partition keys are remembered over all hosts, beside those with calls in flight.
	maxTenants = 16_384
)

// host is a service's place in the client's table.
type host = table.Entry[hostname.Addr, *service]

type decorator = stack.Decorator

// Transport is an http.RoundTripper that keeps a stack of layers for each host.
// It is safe for concurrent use, and should be shared: what it learns of a host
// is what protects the next call.
type Transport struct {
	decorator
	base      http.RoundTripper
	rules     atomic.Pointer[rules]
	swapping  sync.Mutex                    // held by the reload that is replacing the rules
	failure   atomic.Pointer[reloadFailure] // nil unless the latest reload failed
	observers observers
	listener  func(context.Context, transport.Event) // nil if nobody observes
	cache     stack.Cache[fallback.Config]
	limiter   stack.Limiter[limiter.Config] // only for its siblings
	hosts     table.Table[hostname.Addr, *service]
	tenants   table.Table[stack.TenantKey, *stack.Tenant]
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
		for _, r := range rules.all {
			idle = max(idle, r.policy.Bulkhead.MaxConcurrent)
		}
		next = stack.DefaultBase(idle)
	}
	if err := rules.bind(next); err != nil {
		panic(err)
	}
	t := &Transport{decorator: stack.Over(next), base: next, observers: o.observers, listener: o.observers.listener()}
	t.rules.Store(&rules)
	t.cache, t.limiter = stack.NewLayer[stack.Cache[fallback.Config]](), stack.NewLayer[stack.Limiter[limiter.Config]]()
	t.hosts = table.Table[hostname.Addr, *service]{Capacity: maxHosts, Pinned: (*service).named, Busy: (*service).busy}
	t.tenants = table.Table[stack.TenantKey, *stack.Tenant]{Capacity: maxTenants, Evicted: (*stack.Tenant).Forget}
	o.observers.watch(t)
	o.observers.log(func(l *logObserver) { l.loaded(&rules) })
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
	if defaultbase.CameBack(t.base, req) {
		return t.base.RoundTrip(req)
	}
	entry := t.acquire(addr)
	defer entry.Release()
	return t.match(entry.Value, req).chain.RoundTrip(req)
}

// acquire finds or adds the host at addr, which the caller must release.
func (t *Transport) acquire(addr hostname.Addr) *host {
	if entry := t.hosts.Acquire(addr); entry != nil {
		return entry
	}
	own := hostname.Addr{Name: strings.Clone(addr.Name), Port: addr.Port} // let go of the URL around it
	return t.hosts.Add(own, func() *service { return t.newService(own) })
}

// CloseIdleConnections closes the idle connections of the transport underneath.
func (t *Transport) CloseIdleConnections() { t.decorator.CloseIdleConnections() }
