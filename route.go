package resilienthttp

import (
	"cmp"
	"context"
	"net/http"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/balance"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter"
)

// scope is the state of the layers that a route can have beside its host's.
type scope struct {
	breaker  breaker.State
	limiter  limiter.State
	bulkhead bulkhead.State
	balance  balance.State
}

// plan is a host's rule, compiled over its service. A reload replaces it whole.
type plan struct {
	*route                         // for the calls that match no other
	routes []atomic.Pointer[route] // by index, each compiled when it is first called; the first is the one above
	direct bool                    // there are no routes or partitions to choose from
}

// route is one rule, compiled over a service's state.
type route struct {
	*rule
	limits  allLimits // the route's own, if it has any, and then the host's
	circuit string    // the key of the scope that has its breaker
	balance stack.AttemptLayer
	chain   *stack.Route
}

// limits is the rate limit and the bulkhead of one scope.
type limits struct {
	key   string
	scope *scope
	pace  limiter.Config
	room  bulkhead.Config

	paceCalls, slots stack.CallLayer
	paceAttempts     []limiter.Limit
	measureLoad      stack.AttemptLayer
}

// allLimits is the limits that a call must pass. It lends the slots for a hedge.
type allLimits []limits

func (all allLimits) TryAcquire() bool {
	for i := range all {
		if !all[i].scope.bulkhead.TryAcquire() {
			all[:i].Release()
			return false
		}
	}
	return true
}

func (all allLimits) Release() {
	for i := range all {
		all[i].scope.bulkhead.Release()
	}
}

func newLimits(key string, s *scope, pace limiter.Config, room bulkhead.Config) limits {
	l := limits{key: key, scope: s, pace: pace, room: room}
	l.paceCalls, l.paceAttempts = limiter.Layers(pace, &s.limiter)
	l.slots, l.measureLoad = bulkhead.Layers(room, &s.bulkhead)
	return l
}

// adopt puts s under the rule of a host. Calls in flight end under the policy that
// they began with. All state stays, but for that of a route which is gone.
func (t *Transport) adopt(s *service, host *rule) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := &host.policy
	r := &route{
		rule:    host,
		limits:  []limits{newLimits("", &s.scope, p.Limiter, p.Bulkhead)},
		balance: balance.Layer(p.Balance, &s.balance, t.base),
	}
	r.chain = t.compile(s, r, &s.breaker, r.limits)
	next := &plan{route: r, routes: make([]atomic.Pointer[route], len(host.routes)+1), direct: host.routes == nil && p.Partition == nil}
	next.routes[0].Store(r)

	before := s.routes
	if s.mode != breaker.ForcedOpen { // or calls that wait at a removed route's breaker would not hear of its release
		s.routes = nil
	}
	for _, rule := range host.routes {
		if state := before[rule.scope]; state != nil { // calls may be waiting at its limits
			s.keep(rule.scope, state)
			t.routeOf(s, next, rule)
		}
	}
	s.Named.Store(host.exact())
	s.plan.Store(next)
}

// routeOf returns the route of a rule in current, which it compiles if need be. The lock of s must be held.
func (t *Transport) routeOf(s *service, current *plan, rule *rule) *route {
	r := current.routes[rule.index].Load()
	if r != nil {
		return r
	}
	if rule.like != nil {
		r = new(*t.routeOf(s, current, rule.like))
		r.rule = rule
	} else {
		r = t.newRoute(s, current.route, rule)
	}
	r.chain = t.compile(s, r, &s.scopeOf(r.circuit).breaker, r.limits)
	current.routes[rule.index].Store(r)
	return r
}

// newRoute gives a route state of its own where its policy differs from that of its host.
func (t *Transport) newRoute(s *service, host *route, rule *rule) *route {
	p, h, own := &rule.policy, &host.policy, s.scopeOf(rule.scope)
	r := &route{rule: rule, balance: host.balance}
	if p.Breaker != h.Breaker {
		r.circuit = rule.scope
	}
	if !reflect.DeepEqual(p.Balance, h.Balance) {
		r.balance = balance.Layer(p.Balance, &own.balance, t.base)
	}

	// The host's numbers hold on every route, but the route says how its calls wait for them.
	shared := h.Limiter
	shared.MaxWait, shared.QuotaKey, shared.FollowServer = p.Limiter.MaxWait, p.Limiter.QuotaKey, shared.FollowServer || p.Limiter.FollowServer

	pace, room := p.Limiter, p.Bulkhead
	pace.FollowServer = pace.FollowServer && h.Limiter.Disabled
	pace.Disabled = pace.Disabled || !h.Limiter.Disabled && sameLimits(pace, shared)
	room.Disabled = room.Disabled || room == h.Bulkhead
	if pace.Fleet.Store != nil {
		pace.Fleet.Store = routeStore{pace.Fleet.Store, rule.route.Text}
	}
	own.limiter.Shared = &t.limiters
	r.limits = allLimits{newLimits(rule.scope, own, pace, room), newLimits("", &s.scope, shared, h.Bulkhead)}
	return r
}

// sameLimits reports whether a and b allow the same requests. Stores are compared
// by address, since == would panic on one that is a function or a map.
func sameLimits(a, b limiter.Config) bool {
	return a.Rate == b.Rate && a.Burst == b.Burst && slices.Equal(a.Windows, b.Windows) &&
		reflect.ValueOf(a.Fleet.Store) == reflect.ValueOf(b.Fleet.Store) && a.Fleet.LocalShare == b.Fleet.LocalShare && a.Fleet.Strict == b.Fleet.Strict
}

// routeStore keeps a route's count in a fleet's store apart from its host's.
type routeStore struct {
	limiter.Store
	route string
}

func (s routeStore) Book(ctx context.Context, b limiter.Booking) ([]time.Duration, time.Duration, error) {
	b.Host += " " + s.route
	return s.Store.Book(ctx, b)
}

// dispatch sends req by its route and partition. It starts again if a reload
// replaces the plan before the chain that req needs has been compiled.
func (t *Transport) dispatch(s *service, req *http.Request) (*http.Response, error) {
	current := s.plan.Load()
	rule := cmp.Or(current.tree.Match(req), current.rule)
	r := current.routes[rule.index].Load()
	if r == nil && !s.under(current, func() { r = t.routeOf(s, current, rule) }) {
		return t.dispatch(s, req)
	}
	if r.policy.Partition == nil {
		return r.chain.RoundTrip(req)
	}
	own := s.partition(r.policy.Partition(req))
	defer own.Release()
	chain := own.Value.chainOf(r)
	if chain == nil && !s.under(current, func() { chain = t.compileFor(s, r, own.Value) }) {
		return t.dispatch(s, req)
	}
	return chain.RoundTrip(req)
}

// under runs compile with the lock of s held, unless a reload has replaced the plan.
// To compile an old rule would put the host's state back under the old policy.
func (s *service) under(current *plan, compile func()) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.plan.Load() != current {
		return false
	}
	compile()
	return true
}
