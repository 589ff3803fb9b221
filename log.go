package resilienthttp

import (
	"context"
	"fmt"
	"log/slog"
	"strings"

	"github.com/resilienthttp/resilienthttp/internal/setting"
	"github.com/resilienthttp/resilienthttp/transport"
)

// maxChanged is how many changed keys a reload's line names.
const maxChanged = 20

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

func (l logObserver) loaded(rs *rules) {
	if len(rs.files) > 0 {
		l.Info("resilienthttp: policies loaded", "hash", rs.hash())
	}
}

func (l logObserver) reloaded(before, after *rules) {
	var attrs []any
	if len(before.files)+len(after.files) > 0 {
		changed := setting.Changed(before.files, after.files)
		if more := len(changed) - maxChanged; more > 0 {
			changed = append(changed[:maxChanged], fmt.Sprintf("and %d more", more))
		}
		attrs = []any{"hash", after.hash(), "changed", strings.Join(changed, ", ")}
	}
	l.Info("resilienthttp: policies reloaded", attrs...)
}

func (l logObserver) notReloaded(kept *rules, err error) {
	l.Error("resilienthttp: policies not reloaded, so the last good ones stay", "hash", kept.hash(), "error", err.Error())
}

// ruleAttr gives a rule by its name, to search for, and in words.
func ruleAttr(r transport.Rule) slog.Attr {
	return slog.Group("", "rule", string(r.Name), "why", r.String())
}
