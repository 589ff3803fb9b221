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
	"github.com/resilienthttp/resilienthttp/transport"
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
	pace limiter.Config
	room bulkhead.Config
}

func (l *limits) configure() {
	l.limiter.Configure(l.pace)
	l.bulkhead.Configure(l.room)
}

// onlyCounts is the bulkhead of a route that has the same MaxConcurrent as its host.
// It holds no call back. But a reload that raises only the host's limit finds the route's calls counted.
// Calls that began before that reload may then find the slots in use, and so need a queue.
var onlyCounts = bulkhead.Config{MaxConcurrent: math.MaxInt, MaxQueue: math.MaxInt}

func (l *limits) limitsRate() bool {
	return !l.pace.Disabled && (l.pace.Rate > 0 || len(l.pace.Windows) > 0 || l.pace.FollowServer)
}

func (l *limits) limitsSlots() bool { return !l.room.Disabled && l.room != onlyCounts }

// adopt puts s under the rule of a host. Calls in flight end under the policy that
// they began with. All state stays, but for that of a route which is gone.
//
// It returns the changes of a breaker's state that this has made, to be reported under no lock.
func (t *Transport) adopt(s *service, host *rule) (changes []transport.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.plan.Load(); old != nil {
		old.outdated.Store(true)
	}
	p := &host.policy
	r := &route{rule: host, label: host, breaker: s.breaker, balance: s.balance, limits: []limits{{s.scope, p.Limiter, p.Bulkhead}}}
	r.plan = &plan{route: r}
	s.breaker.Configure(p.Breaker)
	s.balance.Configure(p.Balance, t.base)
	s.retry.Configure(p.Retry)
	r.limits[0].configure()
	r.chain = t.compile(s, r)
	changes = s.retarget(r)

	before := s.routes
	if s.mode != breaker.ForcedOpen { // or calls that wait at a removed route's breaker would not hear of its release
		s.routes = nil
	}
	kept := map[*scope]*rule{}
	for key, state := range before {
		if rule := host.routes.all.Covering(state.pattern); rule != nil && rule.route.Key() == key {
			s.keep(key, state)
			kept[state] = rule
		}
	}
	// Calls may be waiting at their limits, so these are configured now. All are kept first, since one may use another's state.
	for state, rule := range kept {
		changes = append(changes, state.retarget(t.routeOf(s, r.plan, rule))...)
	}
	s.Named.Store(host.exact())
	s.plan.Store(r.plan)
	return changes
}

// retarget notes where the calls of r go. If a reload has changed that, it closes
// the breaker of r, since failures at the old endpoints say nothing of the new ones.
func (s *scope) retarget(r *route) (changes []transport.Event) {
	if s.target != nil && !sameEndpoints(*s.target, r.policy.Balance) {
		if from, to := r.breaker.Reset(); from != to {
			changes = append(changes, transport.Event{Kind: transport.KindBreaker, From: from, To: to, Rule: transport.Rule{Name: transport.RuleNewEndpoints}})
		}
	}
	s.target = &r.policy.Balance
	if s.balance != r.balance { // any endpoints that a route had of its own are left to its calls in flight
		s.balance = stack.NewLayer[stack.Balancer[balance.Config]]()
	}
	return changes
}

func sameEndpoints(a, b balance.Config) bool {
	return sameInAnyOrder(a.Endpoints, b.Endpoints) && sameInAnyOrder(a.Backup, b.Backup) && maps.Equal(a.Weights, b.Weights) && a.Spread == b.Spread
}

func sameInAnyOrder(a, b []string) bool {
	return slices.Equal(a, b) || slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

func (s *service) keep(key string, state *scope) {
	if s.routes == nil {
		s.routes = map[string]*scope{}
	}
	s.routes[key] = state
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

// successor is for a request that has passed the queues of old. If a reload has
// since given it other endpoints or a limit that old lacks, successor returns its present chain, and otherwise nil.
func (t *Transport) successor(s *service, old *route, req *http.Request) *stack.Route {
	if !old.plan.outdated.Load() {
		return nil
	}
	s.mu.Lock()
	s.mu.Unlock() //nolint:staticcheck // this waits for the reload to end
	present := t.match(s, req)
	if !sameEndpoints(present.policy.Balance, old.policy.Balance) {
		return present.chain
	}
	for _, l := range present.limits {
		passed := limits{room: onlyCounts}
		if i := slices.IndexFunc(old.limits, func(o limits) bool { return o.scope == l.scope }); i >= 0 {
			passed = old.limits[i]
		}
		if l.limitsRate() && !passed.limitsRate() || l.limitsSlots() && !passed.limitsSlots() {
			return present.chain
		}
	}
	return nil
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
	key := rule.route.Key()
	if s.routes[key] == nil {
		s.keep(key, t.newScope())
		s.routes[key].pattern, s.routes[key].target = rule.route, &rule.policy.Balance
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
		pace.Fleet.Store = routeStore{pace.Fleet.Store, rule.route.Text}
	}
	if room == h.Bulkhead && room.MaxConcurrent > 0 {
		room = onlyCounts
	} else if room == h.Bulkhead {
		room.Disabled = true
	}
	r.limits = []limits{{own, pace, room}, {s.scope, shared, h.Bulkhead}}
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
