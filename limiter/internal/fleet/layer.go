package fleet

import (
	"context"
	"errors"
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter/internal/pace"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Layers makes s adopt cfg's limits, and returns the layers that keep calls and
// attempts within them. The attempt layer works only under the call layer.
func Layers(host *stack.Host, cfg Config, s *State) (calls, attempts stack.Layer) {
	s.set(cfg)
	l := &layers{host, cfg, s}
	return l.call, l.attempt
}

// layers is also the context key of its tickets.
type layers struct {
	host  *stack.Host
	cfg   Config
	state *State
}

func (l *layers) call(c *stack.Call, req *http.Request, next stack.Handler) (*http.Response, error) {
	call := pace.NewCall(l.host, c)
	t, delay, err := l.state.admitCall(&l.cfg, call, req)
	if err != nil {
		return nil, err
	}
	defer t.Cancel(&l.state.gate)
	l.state.gate.Calls.Report(call, req, delay)
	return next(c, req.WithContext(context.WithValue(req.Context(), l, t)))
}

func (l *layers) attempt(c *stack.Call, req *http.Request, next stack.Handler) (*http.Response, error) {
	t := req.Context().Value(l).(*ticket)
	if err := l.state.admitAttempt(&l.cfg, pace.NewCall(l.host, c), req, t); err != nil {
		return nil, err
	}
	return next(c, req)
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
