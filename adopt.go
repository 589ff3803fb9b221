package resilienthttp

import (
	"net/http"
	"slices"

	"github.com/resilienthttp/resilienthttp/balance"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/transport"
)

// This file moves one host, and its calls that are still queued, to the rules of a reload.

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
	r := &route{rule: host, label: host, breaker: s.breaker, balance: s.balance, limits: []limits{{s.scope, &p.Limiter, &p.Bulkhead}}}
	r.plan = &plan{route: r}
	s.breaker.Configure(p.Breaker)
	s.balance.Configure(p.Balance, t.base)
	s.retry.Configure(p.Retry)
	r.limits[0].configure()
	r.chain = t.compile(s, r)
	changes = s.retarget(r)

	kept := map[*scope]*rule{}
	for key, state := range s.routes {
		if rule := host.routes.all.Covering(state.pattern); rule != nil && rule.route.Key() == key {
			kept[state] = rule
		} else if s.mode != breaker.ForcedOpen { // or calls that wait at its breaker would not hear of its release
			delete(s.routes, key)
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
		passed := limits{pace: new(limiter.Config), room: &onlyCounts}
		if i := slices.IndexFunc(old.limits, func(o limits) bool { return o.scope == l.scope }); i >= 0 {
			passed = old.limits[i]
		}
		newRate := limitsRate(*l.pace) && !limitsRate(*passed.pace)
		newSlots := l.limitsSlots() && !passed.limitsSlots()
		if newRate || newSlots {
			return present.chain
		}
	}
	return nil
}
