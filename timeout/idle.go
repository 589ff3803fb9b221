package timeout

import (
	"cmp"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/alarm"
	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/longpoll"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/internal/timelimit"
)

// usualIdle is how long a Read may block under [AutomaticIdle], in the middle of a message.
const usualIdle = 30 * time.Second

// idleLimits say how long one Read of a response body may block.
type idleLimits struct {
	stall time.Duration // 0 is no limit
	// automatic says that the limit is [AutomaticIdle], which yields to a caller's deadline.
	automatic bool
	// lenient allows a far longer pause at the start and after a newline, where a
	// stream that does not declare itself may be between two messages.
	lenient bool
	// watchable lifts the limit if the request turns out to ask for a stream. Only
	// a body that stalls pays for finding that out.
	watchable bool
	// stream says that the limit is StreamIdle.
	stream bool
	// empty says that the response declares no content, and only awaits its Close.
	empty bool
}

// idleLimit returns the BodyIdle in force for c.
func (l *layers) idleLimit(c *stack.Origin) time.Duration {
	if limit := cmp.Or(c.Options.BodyIdle, l.cfg.BodyIdle); limit != AutomaticIdle {
		return limit
	}
	return usualIdle
}

// choose sets the limits for the body of r.
func (i *idleLimits) choose(l *layers, c *stack.Origin, r *stack.Result) {
	switch i.stall = l.idleLimit(c); {
	case r.Body == body.Empty:
		i.stall, i.empty = cmp.Or(i.stall, usualIdle), true
	case c.Options.BodyIdle > 0: // set for this very request, so it holds for a stream too
	case r.Body == body.Stream, l.cfg.StreamIdle > 0 && longpoll.Watches(c.Original):
		i.stall, i.stream = l.cfg.StreamIdle, true
	default:
		i.watchable, i.automatic = true, l.cfg.BodyIdle == AutomaticIdle
		i.lenient = i.automatic && r.Resp.ContentLength < 0
	}
}

// guardBody ends the wait for headers, and starts to guard the body of r if it has one.
func (w *watchdog) guardBody(r *stack.Result) {
	if w.body = w.EndWith(r); w.body == nil {
		return
	}
	if limit := w.cfg.Body; limit > 0 {
		w.Timer.Set(alarm.Whole, (*wholeAlarm)(w), cmp.Or(w.call.Resumes, r.Ended).Add(limit), r.Ended)
	}
	if w.idle.choose(w.layers, w.call, r); w.idle.stall == 0 {
		w.Timer.Clear(alarm.Limit)
	} else {
		w.Timer.Set(alarm.Limit, (*bodyAlarm)(w), r.Ended.Add(w.idle.stall), r.Ended)
	}
}

// bodyAlarm cuts a response body in which a Read has been blocked for too long.
type bodyAlarm watchdog

func (b *bodyAlarm) Ring(now mono.Time) mono.Time {
	w := (*watchdog)(b)
	if w.idle.empty {
		go w.Cancel() // callers often leave such a body unclosed
		return mono.Never
	}
	if w.idle.watchable && longpoll.Watches(w.Request()) {
		return mono.Never
	}
	if _, hasDeadline := w.Request().Context().Deadline(); hasDeadline && w.idle.automatic {
		return mono.Never
	}
	w.body.OnNextRead(w.wake) // first, so that a Read which begins now is seen below or wakes us
	began, blocked := w.body.LastRead()
	began = max(began, w.Upload().Progress().Last) // a host may answer only when it has the whole upload
	limit := w.idle.stall
	if betweenMessages := w.idle.lenient && !w.body.MidLine(); betweenMessages {
		limit = timelimit.Long
	}
	switch {
	case blocked && now < began.Add(limit):
		return began.Add(limit)
	case blocked && w.idle.stream:
		w.cutter.cutBody(w, "Timeout.StreamIdle", limit)
	case blocked:
		w.cutter.cutBody(w, "Timeout.BodyIdle", limit)
	}
	return mono.Never
}

// wholeAlarm cuts a response body that has taken too long in all.
type wholeAlarm watchdog

func (a *wholeAlarm) Ring(mono.Time) mono.Time {
	a.cutter.cutBody((*watchdog)(a), stack.WholeBodyLimit, a.cfg.Body)
	return mono.Never
}

// wake sets the alarm again for a Read that begins. While nobody reads, the alarm stays off.
func (w *watchdog) wake() {
	began, _ := w.body.LastRead()
	w.Timer.Set(alarm.Limit, (*bodyAlarm)(w), began.Add(w.idle.stall), began)
}
