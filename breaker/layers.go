package breaker

import (
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// State is one host's breaker, which outlasts any Config. Package resilienthttp
// keeps one for each host; a program uses [New]. The zero value is ready for [Layers].
type State struct{ circuit circuit }

// Layers makes s adopt cfg, and returns its two layers. The first refuses early,
// before a call has waited for a token or a slot in vain. The second admits the
// call and counts its result.
func Layers(cfg Config, s *State) (early, late stack.CallLayer) {
	if s.circuit.configure(cfg); cfg.Disabled {
		return nil, nil
	}
	l := &layers{cfg, &s.circuit}
	return l.gate, l.guard
}

// Status returns the breaker's state, and when it will next let a call probe.
func (s *State) Status() (state transport.BreakerState, nextProbe time.Time) {
	state, at := s.circuit.status()
	if at != mono.Never {
		nextProbe = time.Now().Add(mono.Until(at))
	}
	return state, nextProbe
}

// Closed reports whether calls and their retries pass freely.
func (s *State) Closed() bool { return s.circuit.refusesUntil.Load() == 0 }

// Refusing reports whether a call made now would be refused.
func (s *State) Refusing() bool {
	return !s.Closed() && mono.Time(s.circuit.refusesUntil.Load()) > mono.Now()
}

// SetMode sets who decides the state, and returns the states before and after.
func (s *State) SetMode(mode Mode) (from, to transport.BreakerState) {
	c := s.circuit.setMode(mode)
	return stateName(c.from), stateName(c.to)
}

type layers struct {
	cfg     Config
	circuit *circuit
}

func (l *layers) gate(next stack.Caller) stack.Caller {
	return func(c stack.Call) stack.Result {
		if l.circuit.refusesUntil.Load() != 0 {
			if _, refusal := l.await(c, l.circuit.peek); refusal.Err != nil {
				return refusal
			}
		}
		return next(c)
	}
}

func (l *layers) guard(next stack.Caller) stack.Caller {
	return func(c stack.Call) stack.Result {
		pass, closed := l.circuit.freePass()
		if !closed {
			var refusal stack.Result
			if pass, refusal = l.await(c, l.circuit.admit); refusal.Err != nil {
				return refusal
			}
		}
		var result result // neither success nor failure, if there is a panic
		defer func() { note(c, l.circuit.record(pass, c.Req, result)) }()
		if note(c, pass.change); pass.wouldRefuse {
			c.Note(transport.Event{Kind: transport.KindWouldRefuse, Reason: transport.ReasonBreakerOpen})
		}

		r := next(c)
		result = l.judge(c, &r)
		return r
	}
}

// await asks until the answer is yes, or cannot be within MaxWait and the deadline.
func (l *layers) await(c stack.Call, ask func(stack.Call) (pass, *denial)) (pass, stack.Result) {
	cutoff := c.Cutoff(c.Start.Add(l.cfg.MaxWait))
	for {
		admitted, no := ask(c)
		if no == nil {
			return admitted, stack.Result{}
		}
		wait := mono.Until(min(no.until, cutoff))
		switch {
		case no.settling:
			wait = settleTime
		case wait <= 0, no.until > cutoff && !no.probing:
			return pass{}, c.Refuse(ErrOpen, transport.ReasonBreakerOpen, no.retryAfter())
		}
		if !c.Sleep(wait, no.changed) {
			return pass{}, c.Stopped()
		}
	}
}

func (l *layers) judge(c stack.Call, r *stack.Result) result {
	res := result{began: c.Start, ended: r.Ended}
	switch slow := l.cfg.SlowCall; {
	case r.Class == transport.Success && (slow == 0 || r.Took <= slow):
		res.verdict = success
	case r.Class == transport.Success:
		res.verdict = failure
	case r.Class != transport.Transient && r.Class != transport.Failed:
	case r.Status() == http.StatusInternalServerError:
		res.verdict = plain500
	default:
		res.verdict = failure
	}
	return res
}

func note(c stack.Call, ch change) {
	if ch.from != ch.to {
		c.Note(transport.Event{Kind: transport.KindBreaker, From: stateName(ch.from), To: stateName(ch.to)})
	}
}
