package follow

import (
	"context"
	"errors"
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter/internal/pace"
)

// Layers returns the layers that keep calls and attempts within the quotas in s.
// The attempt layer works only under the call layer.
func Layers(host *stack.Host, cfg Config, s *State) (calls, attempts stack.Layer) {
	l := &layers{host, cfg, s}
	return l.call, l.attempt
}

// layers is also the context key of its tickets.
type layers struct {
	host  *stack.Host
	cfg   Config
	state *State
}

// call holds a call until its quota has room. If that room is gone by the time the
// call has a bulkhead slot, the call gives the slot back and waits here again.
func (l *layers) call(c *stack.Call, req *http.Request, next stack.Handler) (*http.Response, error) {
	t := l.state.newTicket(&l.cfg, pace.NewCall(l.host, c), req)
	defer t.cancel()
	req = req.WithContext(context.WithValue(req.Context(), l, t))
	for {
		if err := l.state.admitCall(req, t); err != nil {
			return nil, err
		}
		if resp, err := next(c, req); !errors.Is(err, errTurnLost) {
			return resp, err
		}
	}
}

// attempt charges one request to its quota, and learns from the response.
func (l *layers) attempt(c *stack.Call, req *http.Request, next stack.Handler) (resp *http.Response, err error) {
	call, t := pace.NewCall(l.host, c), req.Context().Value(l).(*ticket)
	delay, err := admitAttempt(&l.cfg, call, req, t)
	if err != nil {
		return nil, err
	}
	sent := t.account.markSent()
	defer func() { l.state.finishAttempt(req, t, sent, resp) }() // also after a panic
	t.account.gate.Attempts.Report(call, req, delay)
	return next(c, req)
}
