package resilienthttp

import (
	"context"
	"log/slog"

	"github.com/resilienthttp/resilienthttp/transport"
)

// logObserver writes events to a logger, with the context of their call.
type logObserver struct{ *slog.Logger }

func (l logObserver) Observe(e transport.Event) { l.ObserveContext(context.Background(), e) }

func (l logObserver) ObserveContext(ctx context.Context, e transport.Event) {
	switch e.Kind {
	case transport.KindBreaker:
		level := slog.LevelInfo
		if e.From == transport.BreakerClosed {
			level = slog.LevelWarn
		}
		l.Log(ctx, level, "resilienthttp: breaker changed state",
			"host", e.Host, "from", string(e.From), "to", string(e.To), ruleAttr(e.Rule))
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
	case transport.KindRefusal:
		if l.Enabled(ctx, slog.LevelDebug) { // an open breaker refuses many
			l.DebugContext(ctx, "resilienthttp: refused", "host", e.Host, "method", e.Method, "reason", string(e.Reason), ruleAttr(e.Rule))
		}
	case transport.KindCall:
		if e.Outcome == transport.OutcomeTimeout {
			l.DebugContext(ctx, "resilienthttp: timed out", "host", e.Host, "method", e.Method, "after", e.Duration, ruleAttr(e.Rule))
		}
	case transport.KindRetry:
		l.DebugContext(ctx, "resilienthttp: retried", "host", e.Host, "method", e.Method,
			"attempt", e.Attempt, "status", e.Status, "reason", string(e.Reason), "delay", e.Duration)
	case transport.KindRetryWithheld:
		l.DebugContext(ctx, "resilienthttp: retry withheld", "host", e.Host, "method", e.Method,
			"attempt", e.Attempt, "status", e.Status, "reason", string(e.Reason))
	}
}

// ruleAttr gives a rule by its name, to search for, and in words.
func ruleAttr(r transport.Rule) slog.Attr {
	return slog.Group("", "rule", string(r.Name), "why", r.String())
}
