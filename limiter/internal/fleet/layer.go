package fleet

import (
	"context"
	"errors"

	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Layers makes s adopt cfg's limits, and returns the layers that keep calls and
// attempts within them. The attempt layer works only under the call layer.
func Layers(cfg Config, s *State) (stack.CallLayer, stack.AttemptLayer) {
	s.set(cfg)
	l := &layers{cfg, s}
	return l.call, l.attempt
}

// layers is also the context key of its tickets.
type layers struct {
	cfg   Config
	state *State
}

func (l *layers) call(next stack.Caller) stack.Caller {
	return func(c stack.Call) stack.Result {
		t, delay, refusal := l.state.admitCall(&l.cfg, c)
		if refusal != nil {
			return *refusal
		}
		defer t.Cancel(&l.state.gate)
		l.state.gate.Calls.Report(c, delay)
		c.Req = c.Req.WithContext(context.WithValue(c.Req.Context(), l, t))
		return next(c)
	}
}

func (l *layers) attempt(next stack.Sender) stack.Sender {
	return func(a stack.Attempt) stack.Result {
		if refusal := l.state.admitAttempt(&l.cfg, &a, a.Req.Context().Value(l).(*ticket)); refusal != nil {
			return *refusal
		}
		return next(a)
	}
}

// faultOf returns the reason by which events name a store's error, or "" for nil.
func faultOf(err error) transport.Reason {
	switch {
	case err == nil:
		return ""
	case errors.Is(err, ErrDenied):
		return transport.ReasonDenied
	case stack.IsTimeout(err):
		return transport.ReasonTimeout
	case transport.Classify(nil, err) == transport.Transient:
		return transport.ReasonConnection
	}
	return transport.ReasonError
}
