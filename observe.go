package resilienthttp

import (
	"context"
	"errors"
	"log/slog"
	"weak"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// observeCalls returns the layer that reports each call, or nil if nobody listens.
func (t *Transport) observeCalls(route string) stack.CallLayer {
	if t.listener == nil {
		return nil
	}
	return func(next stack.Caller) stack.Caller {
		return func(c stack.Call) stack.Result {
			r := next(c)
			c.Note(transport.Event{
				Kind:     transport.KindCall,
				Route:    route,
				Status:   r.Status(),
				Outcome:  outcome(c.Req.Context(), r.Substitute, r.Err),
				Attempt:  int(r.Sends),
				Duration: mono.Now().Sub(c.Start),
			})
			return r
		}
	}
}

func outcome(ctx context.Context, substitute stack.Substitute, err error) transport.Outcome {
	switch {
	case substitute == stack.Stale:
		return transport.OutcomeStale
	case substitute == stack.Responded:
		return transport.OutcomeFallback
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

// listener returns nil if there are no observers, so that nothing is reported.
func (all observers) listener() func(context.Context, transport.Event) {
	if len(all) == 0 {
		return nil
	}
	return func(ctx context.Context, e transport.Event) {
		for _, o := range all {
			if logger, ok := o.(logObserver); ok {
				logger.log(ctx, e)
			} else {
				o.Observe(e)
			}
		}
	}
}

// reloaded reports a reload. Only a logger gets the text of the error.
func (all observers) reloaded(err error) {
	e := transport.Event{Kind: transport.KindReload, Reason: transport.ReasonApplied}
	if err != nil {
		e.Reason = transport.ReasonError
	}
	for _, o := range all {
		if logger, ok := o.(logObserver); ok && err != nil {
			logger.Error("resilienthttp: policies not reloaded, so the last good ones stay", "error", err.Error())
		} else {
			o.Observe(e)
		}
	}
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

func (l logObserver) Observe(e transport.Event) { l.log(context.Background(), e) }

func (l logObserver) log(ctx context.Context, e transport.Event) {
	switch e.Kind {
	case transport.KindBreaker:
		level := slog.LevelInfo
		if e.From == transport.BreakerClosed {
			level = slog.LevelWarn
		}
		l.Log(ctx, level, "resilienthttp: breaker changed state",
			"host", e.Host, "from", string(e.From), "to", string(e.To))
	case transport.KindFleet:
		if e.Reason == transport.ReasonResumed {
			l.InfoContext(ctx, "resilienthttp: fleet store works again", "host", e.Host)
		} else {
			l.WarnContext(ctx, "resilienthttp: fleet store is failing", "host", e.Host, "reason", string(e.Reason))
		}
	case transport.KindEndpoint:
		if e.Reason == transport.ReasonResumed {
			l.InfoContext(ctx, "resilienthttp: endpoint works again", "host", e.Host, "endpoint", e.Endpoint)
		} else {
			l.WarnContext(ctx, "resilienthttp: endpoint rests", "host", e.Host, "endpoint", e.Endpoint, "reason", string(e.Reason))
		}
	case transport.KindReload:
		l.InfoContext(ctx, "resilienthttp: policies reloaded")
	case transport.KindRetry:
		l.DebugContext(ctx, "resilienthttp: retried", "host", e.Host, "method", e.Method,
			"attempt", e.Attempt, "status", e.Status, "reason", string(e.Reason), "delay", e.Duration)
	case transport.KindRetryWithheld:
		l.DebugContext(ctx, "resilienthttp: retry withheld", "host", e.Host, "method", e.Method,
			"attempt", e.Attempt, "status", e.Status, "reason", string(e.Reason))
	}
}
