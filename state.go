package resilienthttp

import (
	"cmp"
	"maps"
	"slices"

	"github.com/resilienthttp/resilienthttp/degrade"
	"github.com/resilienthttp/resilienthttp/transport"
)

// HostState is a snapshot of one host.
type HostState struct {
	transport.HostStatus
	Port int
	// Partitions is how many are remembered, and PartitionsOpen how many of those have
	// a breaker for the host that is not closed.
	Partitions, PartitionsOpen int
	// Policy is a copy of the policy in force.
	Policy Policy
	// Routes is those that have been called.
	Routes []RouteState
}

// RouteState is a snapshot of one route of a host. Its breaker is the host's unless it has its own.
type RouteState struct {
	Pattern     string
	Breaker     transport.BreakerState
	BreakerRule transport.Rule
	// These describe its own bulkhead, and are 0 if it has only the host's.
	InFlight, Queued, Slots int
	Policy                  Policy
}

// Hosts returns a snapshot of each host that has been called and is still
// remembered, sorted by name and port.
func (t *Transport) Hosts() []HostState {
	entries := t.hosts.All()
	slices.SortFunc(entries, func(a, b *host) int {
		return cmp.Or(cmp.Compare(a.Value.addr.Name, b.Value.addr.Name), cmp.Compare(a.Value.addr.Port, b.Value.addr.Port))
	})
	states := make([]HostState, len(entries))
	for i, e := range entries {
		states[i] = stateOf(e)
	}
	return states
}

// Policies returns a copy of the policy for each pattern given to [WithHost], by
// the pattern's clean form, and the default policy under "". That of a route is
// under its host's pattern, a space and its own: "api.example.com POST /export/{id}".
// It is not repeated under the hosts that inherit the route.
func (t *Transport) Policies() map[string]Policy {
	policies, rules := map[string]Policy{}, t.rules.Load()
	for _, r := range rules.all {
		if r.partOf != nil {
			continue
		}
		from := r
		if r.index > 0 {
			from = rules.byPattern[r.pattern].policyOf(r)
		}
		policies[r.name()] = from.policy.clone()
	}
	return policies
}

func stateOf(e *host) HostState {
	s := e.Value
	return HostState{
		HostStatus: statusOf(e), Port: int(s.addr.Port), Policy: s.policy().clone(), Routes: s.routeStates(),
		Partitions: len(s.tenants.All()), PartitionsOpen: s.breaker.TenantsOpen(),
	}
}

func (s *service) routeStates() (states []RouteState) {
	var routes []*route
	for _, r := range s.plan.Load().called.Range {
		routes = append(routes, r.(*route))
	}
	slices.SortFunc(routes, func(a, b *route) int { return a.label.index - b.label.index })
	for _, r := range routes {
		state := RouteState{Pattern: r.label.route.Text, Policy: r.policy.clone()}
		state.Breaker, _, state.BreakerRule = r.breaker.Status()
		if own := r.limits[0]; own.scope != s.scope && own.limitsSlots() {
			load := own.bulkhead.Stats()
			state.InFlight, state.Queued, state.Slots = load.InFlight, load.Queued, load.Slots
		}
		states = append(states, state)
	}
	return states
}

// endpoints returns those of the host, and then those of the routes that have their own.
func (s *service) endpoints() []transport.EndpointStatus {
	all := s.balance.Status(s.Name)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(s.routes)) {
		all = append(all, s.routes[key].balance.Status(s.Name)...)
	}
	return all
}

func statusOf(e *host) transport.HostStatus {
	h := e.Value
	s := transport.HostStatus{Host: h.Name, Named: h.Named.Load(), Latency: h.Evidence.Host().Latency, InFlight: e.Users()}
	s.Endpoints = h.endpoints()
	s.Breaker, s.NextProbe, s.BreakerRule = h.breaker.Status()
	s.WorstBreaker = h.worstBreaker(s.Breaker)
	if !h.policy().Bulkhead.Disabled {
		load := h.bulkhead.Stats()
		s.Slots, s.InFlight, s.Queued = load.Slots, load.InFlight, load.Queued
		s.SlotsRule = h.bulkhead.Rule()
	}
	return s
}

func (t *Transport) status() transport.Status {
	entries, rules := t.hosts.All(), t.rules.Load()
	s := transport.Status{
		Hosts: make([]transport.HostStatus, len(entries)), Level: t.Level(),
		Named: slices.Clone(rules.named), Features: slices.Clone(rules.features), PolicyHash: rules.hash(),
	}
	if failure := t.failure.Load(); failure != nil {
		s.ReloadError, s.ReloadFailedAt = failure.err, failure.at
	}
	for i, e := range entries {
		s.Hosts[i] = statusOf(e)
	}
	s.CacheBytes, s.CacheEntries = t.cache.Size()
	return s
}

// summarize adds r to what a snapshot needs to know of all the rules.
func (rs *rules) summarize(r *rule) {
	p := &r.policy
	switch {
	case r.index > 0:
	case r.exact():
		rs.named = append(rs.named, r.pattern.Example().String())
	case p.Priority == degrade.Critical:
		rs.unnamedCritical = true
	}
	feature := func(kind transport.Kind, on bool) {
		if on && !slices.Contains(rs.features, kind) {
			rs.features = append(rs.features, kind)
		}
	}
	feature(transport.KindRetry, !p.Retry.Disabled)
	feature(transport.KindResume, !p.Resume.Disabled && p.Retry.Repeats())
	feature(transport.KindBreaker, !p.Breaker.Disabled)
	feature(transport.KindNotStored, !p.Fallback.Disabled && p.Fallback.MaxStale != 0)
	feature(transport.KindPaced, limitsRate(p.Limiter))
	feature(transport.KindFleet, !p.Limiter.Disabled && p.Limiter.Fleet.Store != nil)
	feature(transport.KindHedge, !p.Retry.Disabled && p.Retry.Hedge.Enabled)
	feature(transport.KindCoalesced, p.Coalesce.Enabled)
	feature(transport.KindEndpoint, len(p.Balance.Endpoints)+len(p.Balance.Backup) > 0 || p.Balance.Spread)
	feature(transport.KindWouldRefuse, !p.Breaker.Disabled && p.Breaker.ObserveOnly)
	feature(transport.KindWouldRetry, p.ObserveOnly)
}
