package resilienthttp

import (
	"context"
	"maps"
	"math"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/balance"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter"
)

// plan is a host's rule, compiled over its service. A reload replaces it whole.
type plan struct {
	*route          // for the calls that match no other
	called sync.Map // *rule to *route; each of the host's routes is compiled when it is first called
	// outdated is set as a reload begins. Raising a limit lets queued calls go before the next plan is ready.
	outdated atomic.Bool
}

// route is one rule, with the state that its calls use.
type route struct {
	*rule         // has its policy
	label   *rule // has its name; it differs only for a route with no edit
	plan    *plan
	breaker stack.Breaker[breaker.Config, breaker.Mode]
	balance stack.Balancer[balance.Config]
	limits  []limits // the route's own, unless it is the host's rule, and then the host's
	chain   *stack.Route
}

// limits is the rate limit and the bulkhead of one scope.
type limits struct {
	*scope
	pace *limiter.Config
	room *bulkhead.Config
}

func (l *limits) configure() {
	l.limiter.Configure(*l.pace)
	l.bulkhead.Configure(*l.room)
}

// onlyCounts is the bulkhead of a route that has the same MaxConcurrent as its host. It holds no call back, but
// counts them, so that the route's limit holds at once if a reload raises only the host's. A call that
// began before that reload may then find the route's slots in use, which is why there is a queue.
var onlyCounts = bulkhead.Config{MaxConcurrent: math.MaxInt, MaxQueue: math.MaxInt}

func limitsRate(c limiter.Config) bool {
	return !c.Disabled && (c.Rate > 0 || len(c.Windows) > 0 || c.FollowServer)
}

func (l *limits) limitsSlots() bool { return !l.room.Disabled && *l.room != onlyCounts }

func sameEndpoints(a, b balance.Config) bool {
	return sameInAnyOrder(a.Endpoints, b.Endpoints) && sameInAnyOrder(a.Backup, b.Backup) && maps.Equal(a.Weights, b.Weights) && a.Spread == b.Spread
}

func sameInAnyOrder(a, b []string) bool {
	return slices.Equal(a, b) || slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// match returns the route of req under the present plan.
func (t *Transport) match(s *service, req *http.Request) *route {
	current := s.plan.Load()
	rule := current.routes.all.Match(req)
	if rule == nil {
		return current.route
	}
	if r, ok := current.called.Load(rule); ok {
		return r.(*route)
	}
	s.mu.Lock()
	if s.plan.Load() != current { // to configure an old rule would put the host's state back under the old policy
		s.mu.Unlock()
		return t.match(s, req)
	}
	defer s.mu.Unlock()
	return t.routeOf(s, current, rule)
}

// routeOf returns the route of a rule in current, which it configures and compiles if need be. The lock of s must be held.
func (t *Transport) routeOf(s *service, current *plan, rule *rule) *route {
	if r, ok := current.called.Load(rule); ok {
		return r.(*route)
	}
	var r *route
	switch from := current.policyOf(rule); from {
	case rule:
		r = t.configureRoute(s, current, rule)
	case current.rule:
		r = new(*current.route)
	default:
		r = new(*t.routeOf(s, current, from))
	}
	r.label = rule
	r.chain = t.compile(s, r)
	current.called.Store(rule, r)
	return r
}

// configureRoute gives a route state of its own where its policy differs from that of its host.
func (t *Transport) configureRoute(s *service, current *plan, rule *rule) *route {
	owner := rule.stateOwner()
	key := owner.route.Key()
	if s.routes == nil {
		s.routes = map[string]*scope{}
	}
	if s.routes[key] == nil {
		s.routes[key] = t.newScope()
		s.routes[key].pattern, s.routes[key].target = owner.route, &rule.policy.Balance
	}
	p, h, own := &rule.policy, &current.policy, s.routes[key]
	r := &route{rule: rule, plan: current, breaker: s.breaker, balance: s.balance}
	s.retry.Configure(p.Retry)
	own.breaker.Configure(p.Breaker)
	own.breaker.SetMode(s.mode)
	if p.Breaker != h.Breaker {
		r.breaker = own.breaker
	}
	if !sameEndpoints(p.Balance, h.Balance) {
		r.balance = own.balance
		r.balance.Configure(p.Balance, t.base)
	}

	// The host's numbers hold on every route, but the route says how its calls wait for them.
	shared := h.Limiter
	shared.MaxWait, shared.QuotaKey = p.Limiter.MaxWait, p.Limiter.QuotaKey
	shared.FollowServer = shared.FollowServer || p.Limiter.FollowServer
	pace, room := p.Limiter, p.Bulkhead
	pace.FollowServer = pace.FollowServer && h.Limiter.Disabled
	pace.Disabled = pace.Disabled || !h.Limiter.Disabled && sameLimits(pace, shared)
	if pace.Fleet.Store != nil {
		pace.Fleet.Store = routeStore{pace.Fleet.Store, owner.route.Text}
	}
	if room == h.Bulkhead && room.MaxConcurrent > 0 {
		room = onlyCounts
	} else if room == h.Bulkhead {
		room.Disabled = true
	}
	r.limits = []limits{{own, &pace, &room}, {s.scope, &shared, &h.Bulkhead}}
	for _, l := range r.limits {
		l.configure()
	}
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
