// Package timeout cuts calls that are stuck, and only those. Its limits end at
// the response headers; a download or an upload may take as long as it keeps moving.
package timeout

import (
	"cmp"
	"math"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

type decorator = stack.Decorator

// Transport puts time limits on calls to one dependency. It is safe for concurrent use.
type Transport struct {
	decorator
	host *stack.Host
	cfg  Config

	slowUntil atomic.Int64 // automatic cuts pause until then, since the host is slow rather than stuck
}

// New returns a Transport around next, or around a tuned clone of
// http.DefaultTransport if next is nil. It panics if the edited Config is not valid.
func New(next http.RoundTripper, edits ...func(*Config)) *Transport {
	t := &Transport{host: stack.Join(next), cfg: config.Build(DefaultConfig(), edits)}
	t.decorator = t.host.Decorate(!t.cfg.Disabled, t.limitCall, t.limitAttempt)
	return t
}

// RoundTrip sends req. If a limit passes, it or a Read of the response body
// fails with a [*transport.TimeoutError].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.host.RoundTrip(req)
}

// limitCall only sets the deadline. Layers that wait keep to it, and
// limitAttempt enforces it on the wire, so a call needs one timer.
func (t *Transport) limitCall(c *stack.Call, req *http.Request, next stack.Handler) (*http.Response, error) {
	total := cmp.Or(c.Options.Total, t.cfg.Total)
	if total == 0 {
		total = t.automaticTotal(c, req)
	}
	if deadline := c.Start.Add(total); deadline < c.Deadline {
		c.Deadline, c.Total = deadline, total
	}
	if t.cfg.Connect != dial.DefaultTimeout {
		req = req.WithContext(dial.WithTimeout(req.Context(), t.cfg.Connect))
	}
	return next(c, req)
}

func (t *Transport) automaticTotal(c *stack.Call, req *http.Request) time.Duration {
	total := autoTotalMax
	switch {
	case body.IsRPC(req):
		return math.MaxInt64
	case c.Deadline == mono.Never:
		total = autoTotal
	}
	// Leave room for what the user has allowed: a long attempt and its retry, or a long wait.
	return max(total, 2*min(cmp.Or(c.Options.Attempt, t.cfg.Attempt), math.MaxInt64/2), t.host.Patience)
}

// limits are those of one attempt. Zero is none.
type limits struct {
	attempt, idle time.Duration
	automatic     bool
}

func (t *Transport) limitsFor(c *stack.Call) limits {
	l := limits{attempt: cmp.Or(c.Options.Attempt, t.cfg.Attempt), idle: cmp.Or(c.Options.BodyIdle, t.cfg.BodyIdle)}
	if l.attempt > 0 || c.Attempt.Claim == nil {
		return l
	}
	// A cut is a loss unless the next attempt can wait at least as long.
	now, limit := c.Attempt.Begin(), max(autoAttempt, 2*t.host.Latency.Get())
	if c.Deadline.Sub(now) >= 2*limit && now >= mono.Time(t.slowUntil.Load()) {
		l.attempt, l.automatic = limit, true
	}
	return l
}

// coveredBy reports whether the caller's own deadline comes before any of the limits could.
func (l limits) coveredBy(c *stack.Call) bool {
	return c.Total == 0 && l.attempt == 0 && c.Attempt.Upload == nil && c.Deadline <= c.Attempt.Begin().Add(l.idle)
}

// limitAttempt runs one attempt under a watchdog, which then stays with the response body.
func (t *Transport) limitAttempt(c *stack.Call, req *http.Request, next stack.Handler) (*http.Response, error) {
	req = c.Attempt.TrackUpload(req)
	l := t.limitsFor(c)
	if l.coveredBy(c) {
		return next(c, req)
	}
	w, req := t.watch(c, req, l)
	defer w.releaseUnlessHandedOver() // covers both an error and a panic

	resp, err := next(c, req)
	if provesSlow(c, resp) {
		t.slowUntil.Store(int64(c.Attempt.Ended.Add(slowSpell)))
	}
	if err != nil {
		t.spareHost(c, w.endWait())
		return nil, err
	}
	w.handOverTo(resp)
	return resp, nil
}

// provesSlow reports whether an attempt shows the host to be slow rather than
// stuck: it was answered late, or it is a retry that met the same delay or was
// told that the first attempt is still running.
func provesSlow(c *stack.Call, resp *http.Response) bool {
	late, retry := c.Attempt.Took >= autoAttempt, c.Sends > 1
	return late && (retry || c.Attempt.Class == transport.Success) || retry && stack.Status(resp) == http.StatusConflict
}

// spareHost keeps a hurried cut from counting against a host that had no fair chance.
func (t *Transport) spareHost(c *stack.Call, hurried bool) {
	if a := &c.Attempt; hurried && a.Class == transport.Transient && !t.host.HadFairWait(a.Took) {
		a.Class = transport.Throttled // still worth a retry, but no failure
	}
}
