package resilienthttp

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/setting"
	"github.com/resilienthttp/resilienthttp/transport"
)

const (
	// maxListed is how many changed keys, and how many warnings, are logged for one reload.
	maxListed = 20
	// maxRepeats is how often in a minute a host logs one change at its own level. The rest are at Debug.
	maxRepeats = 3
	// maxTopics is how many changes are counted in a minute. Any others are at Debug too.
	maxTopics = 1024
)

// logObserver writes events to a logger, with the context of their call.
type logObserver struct {
	*slog.Logger

	mu     sync.Mutex
	since  time.Time // the start of the minute that is being counted
	counts map[topic]int
}

type topic struct {
	host    string
	kind    transport.Kind
	failure bool
}

func (l *logObserver) Observe(e transport.Event) { l.ObserveContext(context.Background(), e) }

func (l *logObserver) ObserveContext(ctx context.Context, e transport.Event) {
	switch e.Kind {
	case transport.KindBreaker:
		const message = "resilienthttp: breaker changed state"
		attrs := []any{"from", string(e.From), "to", string(e.To), ruleAttr(e.Rule)}
		if e.From == transport.BreakerClosed || e.To == transport.BreakerClosed {
			l.change(ctx, e, e.From == transport.BreakerClosed, message, attrs...)
		} else { // a probe
			l.DebugContext(ctx, message, append([]any{"host", e.Host}, attrs...)...)
		}
	case transport.KindFleet:
		if e.Reason == transport.ReasonResumed {
			l.change(ctx, e, false, "resilienthttp: fleet store works again")
		} else {
			l.change(ctx, e, true, "resilienthttp: fleet store is failing", "reason", string(e.Reason))
		}
	case transport.KindEndpoint:
		if e.Reason == transport.ReasonResumed {
			l.change(ctx, e, false, "resilienthttp: endpoint works again", "endpoint", e.Endpoint)
		} else {
			l.change(ctx, e, true, "resilienthttp: endpoint rests", "endpoint", e.Endpoint, "reason", string(e.Reason))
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

// change logs the start of a failure at Warn, or its end at Info. The breakers of a thousand
// tenants, or one that flaps, would say the same thing over and over, so repeats are at Debug.
func (l *logObserver) change(ctx context.Context, e transport.Event, failure bool, message string, attrs ...any) {
	level := slog.LevelInfo
	if failure {
		level = slog.LevelWarn
	}
	switch n := l.count(topic{e.Host, e.Kind, failure}); {
	case n == maxRepeats:
		attrs = append(attrs, "repeats", "at Debug for up to a minute")
	case n > maxRepeats:
		level = slog.LevelDebug
	}
	l.Log(ctx, level, message, append([]any{"host", e.Host}, attrs...)...)
}

// count returns how often t has come up in this minute, this time included.
func (l *logObserver) count(t topic) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.since) >= time.Minute {
		l.since, l.counts = time.Now(), map[topic]int{}
	}
	if l.counts[t] == 0 && len(l.counts) == maxTopics {
		return math.MaxInt
	}
	l.counts[t]++
	return l.counts[t]
}

func (l *logObserver) warn(rs *rules) {
	for _, warning := range rs.warnings[:min(len(rs.warnings), maxListed)] {
		l.Warn("resilienthttp: probable mistake in the policies", "warning", warning.Error())
	}
}

func (l *logObserver) loaded(rs *rules) {
	if len(rs.files) > 0 {
		l.Info("resilienthttp: policies loaded", "hash", rs.hash())
	}
	l.warn(rs)
}

func (l *logObserver) reloaded(before, after *rules) {
	var attrs []any
	if len(before.files)+len(after.files) > 0 {
		changed := setting.Changed(before.files, after.files)
		if more := len(changed) - maxListed; more > 0 {
			changed = append(changed[:maxListed], fmt.Sprintf("and %d more", more))
		}
		attrs = []any{"hash", after.hash(), "changed", strings.Join(changed, ", ")}
	}
	l.Info("resilienthttp: policies reloaded", attrs...)
	l.warn(after)
}

func (l *logObserver) notReloaded(kept *rules, err error) {
	l.Error("resilienthttp: policies not reloaded, so the last good ones stay", "hash", kept.hash(), "error", err.Error())
}

// ruleAttr gives a rule by its name, to search for, and in words.
func ruleAttr(r transport.Rule) slog.Attr {
	return slog.Group("", "rule", string(r.Name), "why", r.String())
}
