package breaker

import (
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// state is the breaker of one host, route or tenant, and the package's [stack.Breaker].
type state struct {
	tenants stack.PerTenant[*state]
	parent  *state // has this one among its tenants; nil for a host or a route
	// tenantOpened is when a tenant's breaker last opened, as a mono.Time. It is zero once a later success has been seen.
	tenantOpened atomic.Int64

	blocking atomic.Bool            // the breaker is not closed, and does more than observe
	outage   atomic.Pointer[outage] // of an automatic circuit, if it has one; its fields need mu
	doubt    stack.Doubt

	mu       sync.Mutex
	cfg      Config
	mode     Mode
	circuit  circuit
	state    transport.BreakerState // as the circuit last said
	outdated bool                   // circuit is from an earlier Config, and is replaced once it is closed
	changed  chan struct{}          // closed when a waiting call should ask again; nil if none waits
}

func init() { stack.Provide(func() stack.Breaker[Config, Mode] { return new(state) }) }

// of returns the breaker for a call of the given tenant, which may be nil.
func (s *state) of(tenant *stack.Tenant) *state {
	if tenant == nil || tenant.Keyless {
		return s
	}
	return s.tenants.Of(tenant, func() *state {
		s.mu.Lock()
		defer s.mu.Unlock()
		own := &state{parent: s, mode: s.mode}
		own.Configure(s.cfg)
		return own
	})
}

func (s *state) TenantsOpen() (open int) {
	for _, own := range s.tenants.All() {
		if !own.Closed() {
			open++
		}
	}
	return open
}

func (s *state) Status() (state transport.BreakerState, nextProbe time.Time, why transport.Rule) {
	s = s.forAll()
	s.mu.Lock()
	defer s.mu.Unlock()
	state, at := s.circuit.status()
	if at != mono.Never {
		nextProbe = time.Now().Add(mono.Until(at))
	}
	if state != transport.BreakerClosed {
		why = s.circuit.rule()
	}
	return state, nextProbe, why
}

// Closed reports whether calls and their retries pass freely.
func (s *state) Closed() bool { return !s.blocking.Load() }

func (s *state) Down() bool { return !s.forAll().Closed() }

// Refusing reports whether the breaker is not closed, and no probe is due.
func (s *state) Refusing() bool {
	if s = s.forAll(); s.Closed() {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	_, at := s.circuit.status()
	return at > mono.Now()
}

// SetMode sets who decides the state, and returns the states before and after.
func (s *state) SetMode(mode Mode) (from, to transport.BreakerState) {
	defer s.eachTenant(func(own *state) { own.SetMode(mode) })
	s.mu.Lock()
	defer s.mu.Unlock()
	if from = s.state; mode != s.mode {
		s.mode = mode
		s.reset()
		s.settle()
	}
	return from, s.state
}

// Reset forgets all failures, and returns the states before and after.
func (s *state) Reset() (from, to transport.BreakerState) {
	defer s.eachTenant(func(own *state) { own.Reset() })
	s.mu.Lock()
	defer s.mu.Unlock()
	if from = s.state; s.mode == Automatic {
		s.reset()
		s.settle()
	}
	return from, s.state
}

// Configure adopts cfg. A breaker that is not closed keeps its old numbers until it closes.
func (s *state) Configure(cfg Config) {
	defer s.eachTenant(func(own *state) { own.Configure(cfg) })
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outdated = s.outdated || cfg != s.cfg
	s.cfg = cfg
	if cfg.Disabled || s.circuit == nil {
		s.reset()
	}
	s.settle()
}

// eachTenant passes on a change that s has made already, so a tenant that is added meanwhile cannot miss it.
func (s *state) eachTenant(change func(*state)) {
	for _, own := range s.tenants.All() {
		change(own)
	}
}

// reset replaces the circuit with a new one for the present mode and Config.
func (s *state) reset() {
	s.outdated = false
	switch {
	case s.mode == ForcedOpen && !s.cfg.Disabled:
		s.circuit = &forced{state: transport.BreakerOpen}
	case s.mode != Automatic && !s.cfg.Disabled:
		s.circuit = &forced{state: transport.BreakerClosed}
	case s.cfg.isClassic():
		s.circuit = newClassic(s.cfg)
	default:
		s.circuit = new(automatic)
	}
}

// unlock publishes the circuit's state and releases s.mu. It returns the change of state to report, or nil.
func (s *state) unlock() (change *transport.Event) {
	from := s.state
	s.settle()
	if from != s.state {
		change = &transport.Event{Kind: transport.KindBreaker, From: from, To: s.state, Rule: s.circuit.rule()}
	}
	s.mu.Unlock()
	return change
}

// note reports a change of state, if there was one. No lock may be held.
func note(service *stack.Service, req *http.Request, change *transport.Event) {
	if change != nil {
		service.Note(req, *change)
	}
}

// settle publishes the circuit's state, and wakes the waiting calls if that has changed.
func (s *state) settle() {
	state, _ := s.circuit.status()
	if state != s.state {
		if s.state == transport.BreakerClosed && s.parent != nil {
			s.parent.tenantOpened.Store(int64(mono.Now()))
		}
		s.state = state
		s.wake()
	}
	if s.outdated && state == transport.BreakerClosed {
		s.reset()
	}
	if blocking := state != transport.BreakerClosed && !s.onlyObserves(); blocking != s.blocking.Load() {
		s.blocking.Store(blocking)
	}
	var ongoing *outage
	if a, ok := s.circuit.(*automatic); ok {
		ongoing = a.outage
	}
	if ongoing != s.outage.Load() {
		s.outage.Store(ongoing)
	}
}

func (s *state) onlyObserves() bool { return s.cfg.ObserveOnly && s.mode != ForcedOpen }

// wake has the calls that watch the breaker ask again.
func (s *state) wake() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}
