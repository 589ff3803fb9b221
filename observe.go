package resilienthttp

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"weak"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// observeCalls returns the layer that reports each call, or nil if nobody listens.
func observeCalls(h *stack.Host) stack.Layer {
	if h.Observer == nil {
		return nil
	}
	return func(c *stack.Call, req *http.Request, next stack.Handler) (*http.Response, error) {
		resp, err := next(c, req)
		h.Emit(req, transport.Event{
			Kind:     transport.KindCall,
			Status:   stack.Status(resp),
			Outcome:  outcome(req.Context(), c, err),
			Attempt:  c.Sends,
			Duration: mono.Now().Sub(c.Start),
		})
		return resp, err
	}
}

func outcome(ctx context.Context, c *stack.Call, err error) transport.Outcome {
	switch {
	case c.Outcome != "":
		return c.Outcome
	case err == nil:
		return transport.OutcomeFresh
	}
	switch _, refused := errors.AsType[*transport.RejectedError](err); {
	case refused:
		return transport.OutcomeRefused
	case stack.Canceled(ctx):
		return transport.OutcomeCanceled
	case stack.Expired(ctx), stack.IsTimeout(err):
		return transport.OutcomeTimeout
	}
	return transport.OutcomeError
}

type observers []transport.Observer

func (all observers) Observe(e transport.Event) {
	for _, o := range all {
		o.Observe(e)
	}
}

// asOne returns nil if there are none, so that nothing is reported.
func (all observers) asOne() transport.Observer {
	if len(all) == 0 {
		return nil
	}
	return all
}

// watch lets the watchers read t's state. A collector lives as long as its
// registry, and must not keep every client that it has seen.
func (all observers) watch(t *Transport) {
	ref := weak.Make(t)
	for _, o := range all {
		if watcher, ok := o.(transport.Watcher); ok {
			watcher.Watch(func() (transport.Status, bool) {
				if t := ref.Value(); t != nil {
					return t.status(), true
				}
				return transport.Status{}, false
			})
		}
	}
}

type logObserver struct{ *slog.Logger }

func (l logObserver) Observe(e transport.Event) {
	switch e.Kind {
	case transport.KindBreaker:
		level := slog.LevelInfo
		if e.From == transport.BreakerClosed {
			level = slog.LevelWarn
		}
		l.Log(context.Background(), level, "resilienthttp: breaker changed state",
			"host", e.Host, "from", string(e.From), "to", string(e.To))
	case transport.KindFleet:
		if e.Reason == transport.ReasonResumed {
			l.Info("resilienthttp: fleet store works again", "host", e.Host)
		} else {
			l.Warn("resilienthttp: fleet store is failing", "host", e.Host, "reason", string(e.Reason))
		}
	case transport.KindRetry:
		l.Debug("resilienthttp: retried", "host", e.Host, "method", e.Method,
			"attempt", e.Attempt, "status", e.Status, "reason", string(e.Reason), "delay", e.Duration)
	case transport.KindRetryWithheld:
		l.Debug("resilienthttp: retry withheld", "host", e.Host, "method", e.Method,
			"attempt", e.Attempt, "status", e.Status, "reason", string(e.Reason))
	}
}
