package resilienthttp

import (
	"iter"
	"time"

	"github.com/resilienthttp/resilienthttp/degrade"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Down yields those of [Transport.Hosts] that matter and whose breaker would
// refuse a call made now; one that is due a probe would not. A host matters if
// a pattern names it exactly or it is critical. Down is far cheaper than Hosts.
//
// A route's own breaker counts as its host's, unless the route has a lower Priority or is only observed.
func (t *Transport) Down() iter.Seq[HostState] {
	return func(yield func(HostState) bool) {
		for e := range t.mattering {
			if e.Value.refusing() && !yield(stateOf(e)) {
				return
			}
		}
	}
}

// refusing reports whether a breaker that counts for s would refuse a call made now.
func (s *service) refusing() bool {
	for r := range s.routesWithBreakers {
		if r.countsFor(s) && r.breaker.Refusing() {
			return true
		}
	}
	return s.breaker.Refusing()
}

// down reports whether a breaker that counts for s is not closed, even if a probe is due.
func (s *service) down() bool {
	for r := range s.routesWithBreakers {
		if r.countsFor(s) && r.breaker.Down() && r.recentState() != transport.BreakerClosed {
			return true
		}
	}
	return s.breaker.Down()
}

// countsFor reports whether the breaker of r can make its host s count as down.
func (r *route) countsFor(s *service) bool {
	return r.policy.Priority >= s.policy().Priority && !r.policy.ObserveOnly
}

// routesWithBreakers yields the routes that have been called, and have a breaker of their own.
func (s *service) routesWithBreakers(yield func(*route) bool) {
	for _, called := range s.plan.Load().called.Range {
		if r := called.(*route); r.breaker != s.breaker && !yield(r) {
			return
		}
	}
}

// routeIdle is how long a route's probe may be overdue before its breaker stops counting for its
// host. Only a call can close that breaker, so one failed nightly export would show the host as down all day.
const routeIdle = time.Minute

// recentState returns the state of the breaker of r, or closed if r is idle.
func (r *route) recentState() transport.BreakerState {
	if state, nextProbe, _ := r.breaker.Status(); time.Since(nextProbe) < routeIdle {
		return state
	}
	return transport.BreakerClosed
}

// worstBreaker returns [transport.HostStatus.WorstBreaker], given the state of the host's own.
func (s *service) worstBreaker(own transport.BreakerState) transport.BreakerState {
	if own != transport.BreakerClosed {
		return own
	}
	for r := range s.routesWithBreakers {
		if state := r.recentState(); state != transport.BreakerClosed {
			return state
		}
	}
	return own
}

// mattering yields the hosts that are named or critical, but for those that are only observed.
func (t *Transport) mattering(yield func(*host) bool) {
	candidates := t.hosts.AllPinned
	if t.rules.Load().unnamedCritical {
		candidates = t.hosts.All
	}
	for _, e := range candidates() {
		p := e.Value.policy()
		matters := !p.ObserveOnly && (p.Priority == degrade.Critical || e.Value.named())
		if matters && !yield(e) {
			return
		}
	}
}
