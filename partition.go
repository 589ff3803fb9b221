package resilienthttp

import (
	"crypto/sha256"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/hosttable"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/transport"
)

// maxPartitions is how many partitions of a host are remembered, beside those with calls in flight.
const maxPartitions = 4096

// scopes is the state for a host and for its routes. The service's lock guards the map.
type scopes struct {
	scope
	routes map[string]*scope // by rule.scope
}

// scopeOf returns the state for a route's key, or the host's for "".
func (s *scopes) scopeOf(key string) *scope {
	if key == "" {
		return &s.scope
	}
	if s.routes[key] == nil {
		s.keep(key, new(scope))
	}
	return s.routes[key]
}

func (s *scopes) keep(key string, state *scope) {
	if s.routes == nil {
		s.routes = map[string]*scope{}
	}
	s.routes[key] = state
}

// partition is what one tenant has to itself: breakers, and its shares of the limits.
type partition struct {
	scopes
	keyless bool // its breakers are the host's own
	// chains holds the routes that it has lately called, each at its index modulo the length.
	chains [8]atomic.Pointer[partitionChain]
}

type partitionChain struct {
	*stack.Route
	of *route
}

// Pinned implements hosttable.Value.
func (*partition) Pinned() bool { return false }

// Busy implements hosttable.Value. A response body that holds a slot keeps its partition.
func (p *partition) Busy() bool { return p.bulkhead.Stats().InFlight > 0 }

// partition acquires the entry for key.
func (s *service) partition(key string) *hosttable.Entry[*partition] {
	if s.partitions.Load() == nil {
		s.partitions.CompareAndSwap(nil, hosttable.New(maxPartitions, func(key hostname.Addr) *partition {
			return &partition{keyless: key.Name == ""}
		}))
	}
	if len(key) > 2*sha256.Size {
		sum := sha256.Sum256([]byte(key))
		key = string(sum[:])
	}
	return s.partitions.Load().Acquire(hostname.Addr{Name: key})
}

func (s *service) allPartitions() []*hosttable.Entry[*partition] {
	if table := s.partitions.Load(); table != nil {
		return table.All()
	}
	return nil
}

// chainOf returns r as compiled for p, or nil.
func (p *partition) chainOf(r *route) *stack.Route {
	if chain := p.chains[r.index%len(p.chains)].Load(); chain != nil && chain.of == r {
		return chain.Route
	}
	return nil
}

// compileFor compiles r with the breaker and the shares of one partition. The lock of s must be held.
func (t *Transport) compileFor(s *service, r *route, own *partition) *stack.Route {
	if chain := own.chainOf(r); chain != nil { // another call got the lock first
		return chain
	}
	var shares []limits
	for _, l := range r.limits {
		mine := own.scopeOf(l.key)
		paceCalls, paceAttempts := limiter.Share(l.pace, &l.scope.limiter, &mine.limiter)
		l.paceCalls, l.paceAttempts = stack.Nest(paceCalls, l.paceCalls), append(paceAttempts, l.paceAttempts...)
		l.slots = stack.Nest(bulkhead.Share(l.room, &l.scope.bulkhead, &mine.bulkhead), l.slots)
		shares = append(shares, l)
	}
	breakers := &own.scopes
	if own.keyless {
		breakers = &s.scopes
	}
	chain := t.compile(s, r, &breakers.scopeOf(r.circuit).breaker, shares)
	own.chains[r.index%len(own.chains)].Store(&partitionChain{chain, r})
	return chain
}

// setMode gives every breaker of s the mode, and returns the states of the host's own before and after.
func (s *service) setMode(mode breaker.Mode) (from, to transport.BreakerState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if mode != s.mode {
		s.mode = mode
		s.setRouteModes(mode)
		for _, e := range s.allPartitions() {
			e.Value.breaker.SetMode(mode)
			e.Value.setRouteModes(mode)
		}
	}
	return s.breaker.SetMode(mode)
}

func (s *scopes) setRouteModes(mode breaker.Mode) {
	for _, route := range s.routes {
		route.breaker.SetMode(mode)
	}
}
