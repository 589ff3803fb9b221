package timeout

import (
	"cmp"
	"math"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/internal/timelimit"
	"github.com/resilienthttp/resilienthttp/transport"
)

// State is what the timeouts have learned of one host. The zero value is ready to use.
type State struct {
	slowUntil atomic.Int64 // automatic cuts pause until then, since the host is slow rather than stuck
}

// Layers returns the layers that package resilienthttp stacks; a program uses
// [New]. The automatic total leaves room for longestWait.
func Layers(cfg Config, s *State, longestWait time.Duration) (stack.CallLayer, stack.AttemptLayer) {
	if cfg.Disabled {
		return nil, nil
	}
	l := &layers{cfg, s, longestWait}
	return l.limitCall, l.limitAttempt
}

type layers struct {
	cfg         Config
	state       *State
	longestWait time.Duration
}

// limitCall only sets the deadline. Layers that wait keep to it, and
// limitAttempt enforces it on the wire, so a call needs one timer.
func (l *layers) limitCall(next stack.Caller) stack.Caller {
	return func(c stack.Call) stack.Result {
		total := cmp.Or(c.Options.Total, l.cfg.Total)
		if total == 0 {
			total = l.automaticTotal(c)
		}
		if deadline := c.Start.Add(total); deadline < c.Deadline {
			c.Deadline, c.Total = deadline, total
		}
		if l.cfg.Connect != dial.DefaultTimeout {
			c.Req = c.Req.WithContext(dial.WithTimeout(c.Req.Context(), l.cfg.Connect))
		}
		return next(c)
	}
}

func (l *layers) automaticTotal(c stack.Call) time.Duration {
	least := timelimit.Least(cmp.Or(c.Options.Attempt, l.cfg.Attempt), l.longestWait)
	switch {
	case body.IsRPC(c.Req):
		return math.MaxInt64
	case c.Deadline == mono.Never:
		return least
	}
	return max(least, autoTotalMax)
}

// limits are those of one attempt. Zero is none.
type limits struct {
	attempt, idle time.Duration
	automatic     bool // the attempt limit holds only if a retry can be claimed
}

func (l *layers) limitsFor(a *stack.Attempt) limits {
	lim := limits{attempt: cmp.Or(a.Options.Attempt, l.cfg.Attempt), idle: cmp.Or(a.Options.BodyIdle, l.cfg.BodyIdle)}
	if lim.attempt > 0 || a.Claim == nil {
		return lim
	}
	// A cut is a loss unless the next attempt can wait at least as long.
	limit := max(autoAttempt, 2*a.Service.Evidence.Host().Latency)
	if a.Deadline.Sub(a.Began) >= 2*limit && a.Began >= mono.Time(l.state.slowUntil.Load()) {
		lim.attempt, lim.automatic = limit, true
	}
	return lim
}

// coveredBy reports whether the caller's own deadline comes before any of the limits could.
func (lim limits) coveredBy(a *stack.Attempt) bool {
	return a.Total == 0 && lim.attempt == 0 && a.Upload == nil && a.Deadline <= a.Began.Add(lim.idle)
}

// limitAttempt runs each attempt under a watchdog, which then stays with the response body.
func (l *layers) limitAttempt(next stack.Sender) stack.Sender {
	return func(a stack.Attempt) stack.Result {
		a.Began, a.Upload = mono.Now(), body.NewUpload(a.Req)
		lim := l.limitsFor(&a)
		if lim.coveredBy(&a) {
			return next(a)
		}
		w := new(watchdog)
		defer w.cancelUnlessGuarding() // covers both an error and a panic
		r := next(w.start(a, lim))
		w.headersCame(&r)

		if provesSlow(&a, &r) {
			l.state.slowUntil.Store(int64(r.Ended.Add(slowSpell)))
		}
		if r.Claimed = w.claimed; w.hurried && r.Class == transport.Transient && !a.HadFairWait(r.Took) {
			r.Class = transport.Throttled // still worth a retry, but no failure
		}
		return r
	}
}

// provesSlow reports whether an attempt shows the host to be slow rather than
// stuck: it was answered late, or it is a retry that met the same delay or was
// told that the first attempt is still running.
func provesSlow(a *stack.Attempt, r *stack.Result) bool {
	late, retry := r.Took >= autoAttempt, a.Number > 1 && !a.Beside
	return late && (retry || r.Class == transport.Success) || retry && r.Status() == http.StatusConflict
}
