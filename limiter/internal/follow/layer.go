package follow

import (
	"context"
	"errors"

	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// Layers returns the layers that keep calls and attempts within the quotas in s.
// The attempt layer works only under the call layer.
func Layers(cfg Config, s *State) (stack.CallLayer, stack.AttemptLayer) {
	l := &layers{cfg, s}
	return l.call, l.attempt
}

// layers is also the context key of its tickets.
type layers struct {
	cfg   Config
	state *State
}

// call holds a call until its quota has room. If that room is gone by the time the
// call has a bulkhead slot, the call gives the slot back and waits here again.
func (l *layers) call(next stack.Caller) stack.Caller {
	return func(c stack.Call) stack.Result {
		t := l.state.newTicket(&l.cfg, c.Req)
		defer l.state.cancel(t)
		c.Req = c.Req.WithContext(context.WithValue(c.Req.Context(), l, t))
		for {
			if refusal := l.state.admitCall(c, t); refusal != nil {
				return *refusal
			}
			if r := next(c); !errors.Is(r.Err, errTurnLost) {
				return r
			}
		}
	}
}

// attempt charges one request to its quota, and learns from the response.
func (l *layers) attempt(next stack.Sender) stack.Sender {
	return func(a stack.Attempt) (r stack.Result) {
		t := a.Req.Context().Value(l).(*ticket)
		delay, refusal := l.state.admitAttempt(&l.cfg, &a, t)
		if refusal != nil {
			return *refusal
		}
		sent := t.account.markSent()
		defer func() { l.state.finishAttempt(a.Req, t, sent, r.Resp) }() // also after a panic
		t.account.gate.Attempts.Report(a.Call, delay)
		return next(a)
	}
}
