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

// State is one host's breaker, which outlasts any Config. Package resilienthttp
// keeps one for each host; a program uses [New]. The zero value is ready for [Layers].
type State struct {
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

// Status returns the breaker's state, and when it will next let a call probe.
func (s *State) Status() (state transport.BreakerState, nextProbe time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	state, at := s.circuit.status()
	if at != mono.Never {
		nextProbe = time.Now().Add(mono.Until(at))
	}
	return state, nextProbe
}

// Rule returns why the breaker is not closed, or no rule if it is.
func (s *State) Rule() transport.Rule {
	s.mu.Lock()
	defer s.mu.Unlock()
	if state, _ := s.circuit.status(); state == transport.BreakerClosed {
		return transport.Rule{}
	}
	return s.circuit.rule()
}

// Closed reports whether calls and their retries pass freely.
func (s *State) Closed() bool { return !s.blocking.Load() }

// Refusing reports whether the breaker is not closed, and no probe is due.
func (s *State) Refusing() bool {
	if s.Closed() {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	_, at := s.circuit.status()
	return at > mono.Now()
}

// SetMode sets who decides the state, and returns the states before and after.
func (s *State) SetMode(mode Mode) (from, to transport.BreakerState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if from = s.state; mode != s.mode {
		s.mode = mode
		s.reset()
		s.settle()
	}
	return from, s.state
}

// configure adopts cfg. A breaker that is not closed keeps its old numbers until it closes.
func (s *State) configure(cfg Config) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outdated = s.outdated || cfg != s.cfg
	s.cfg = cfg
	if cfg.Disabled || s.circuit == nil {
		s.reset()
	}
	s.settle()
}

// reset replaces the circuit with a new one for the present mode and Config.
func (s *State) reset() {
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
func (s *State) unlock() (change *transport.Event) {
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
func (s *State) settle() {
	state, _ := s.circuit.status()
	if state != s.state {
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

func (s *State) onlyObserves() bool { return s.cfg.ObserveOnly && s.mode != ForcedOpen }

// wake has the calls that watch the breaker ask again.
func (s *State) wake() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}
