package breaker

import (
	"container/list"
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
	blocking atomic.Bool // the breaker is not closed, and does more than observe
	troubled atomic.Bool // as the circuit last said
	doubt    stack.Doubt

	mu       sync.Mutex
	cfg      Config
	mode     Mode
	circuit  circuit
	state    transport.BreakerState // as the circuit last said
	outdated bool                   // circuit is from an earlier Config, and is replaced when it closes
	lines    lines
	changed  chan struct{} // closed when a waiting call should ask again; nil if none waits
}

// A circuit decides which calls pass. Its methods run under the State's lock.
type circuit interface {
	// admit returns a ticket for c, or says why c may not pass now.
	// Again says that c has asked before, and waited. WaitsUntil is how long MaxWait or its patience lets it wait.
	admit(c stack.Call, again bool, waitsUntil mono.Time) (ticket, *denial)
	// record takes in the outcome of a call that admit let through.
	record(t ticket, o outcome)
	// beginFirst and endFirst take in a call's first attempt, whatever its retries may
	// bring. While all is well, beginFirst is skipped, and endFirst gets only failures.
	beginFirst() *list.Element
	endFirst(begun *list.Element, req *http.Request, o outcome)
	// bodyFailed takes in the failure of a body. Counted says that record has been told of it.
	bodyFailed(req *http.Request, o outcome, counted bool)
	// troubled reports whether a call has failed since the last success.
	troubled() bool
	// status returns the state, and when the next probe is due, which is never if it is closed.
	status() (transport.BreakerState, mono.Time)
	// rule returns why the circuit is not closed, or else why it last closed.
	rule() transport.Rule
}

// ticket is a call's admission.
type ticket struct {
	issuer circuit // nil if the outcome counts for nothing
	passed bool    // the circuit was not closed when it let the call through

	change *transport.Event // the change of state that admitting the call made; reported after the call's wait

	probe bool        // of an automatic circuit
	done  func(error) // of a classic circuit that is closed
	place *place      // of a classic circuit that is half-open
}

// denial is a call's refusal, for now.
type denial struct {
	at        mono.Time // when the denial was made; may be zero
	nextProbe mono.Time // when the next probe is due
	probing   bool      // a probe, or an operator, may close the breaker sooner
	waitUntil mono.Time // if set, the end of a wait that the circuit itself asks for
	notBefore mono.Time // if set, the earliest that the caller should get the refusal
	lines     *lines    // where such calls wait, if they may wait for long; nil stands for the State's own
	rule      transport.Rule

	line     stack.Line      // the call's own among those lines, if it may wait for long
	observed bool            // the denial is only to be reported
	changed  <-chan struct{} // closed when the call should ask again
}

// outcome is what a call says of its host.
type outcome struct {
	verdict     verdict
	start       mono.Time // of the call
	sent, ended mono.Time // of its last attempt
	status      int
	quickest    time.Duration // of the answers to its kind, if there has been one
}

type verdict uint8

const (
	neither verdict = iota
	success
	failure
)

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

func (s *State) reset() {
	s.outdated = false
	switch {
	case s.mode != Automatic && !s.cfg.Disabled:
		s.circuit = forced{mode: s.mode}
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
	if troubled := s.circuit.troubled(); troubled != s.troubled.Load() {
		s.troubled.Store(troubled)
	}
}

func (s *State) onlyObserves() bool { return s.cfg.ObserveOnly && s.mode != ForcedOpen }

func (s *State) wake() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// countsCalls is embedded in a circuit that takes no interest in attempts.
type countsCalls struct{}

func (countsCalls) beginFirst() *list.Element                      { return nil }
func (countsCalls) endFirst(*list.Element, *http.Request, outcome) {}
func (countsCalls) troubled() bool                                 { return false }

// forced is the circuit of a breaker whose mode an operator has set.
type forced struct {
	countsCalls
	mode Mode
}

func (f forced) admit(stack.Call, bool, mono.Time) (ticket, *denial) {
	if f.mode == ForcedOpen {
		return ticket{}, &denial{nextProbe: mono.Never, probing: true}
	}
	return ticket{}, nil
}

func (forced) record(ticket, outcome)                  {}
func (forced) bodyFailed(*http.Request, outcome, bool) {}

func (forced) rule() transport.Rule { return transport.Rule{Name: transport.RuleOperator} }

func (f forced) status() (transport.BreakerState, mono.Time) {
	if f.mode == ForcedOpen {
		return transport.BreakerOpen, mono.Never
	}
	return transport.BreakerClosed, mono.Never
}
