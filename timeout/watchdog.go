package timeout

import (
	"cmp"
	"context"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/alarm"
	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/internal/timelimit"
)

// watchdog follows one attempt from its start to the end of its body. Progress
// never touches the timer: when an alarm rings, it looks at what has happened
// meanwhile, and either cuts the attempt or sets itself again.
type watchdog struct {
	stack.Scope
	*layers
	call *stack.Origin

	// These are for the wait for headers.
	limits   stack.Limits
	overtime stack.Overtime
	longest  time.Duration // that overtime may make the limit
	hurried  bool          // the cut came sooner than the host's policy would have made it
	spared   error         // under ObserveOnly, what the attempt would have been cut with

	body *stack.Tail // nil until there is one to guard
	idle idleLimits
}

// awaitHeaders changes a to run under w, and sets the alarm for its headers.
func (w *watchdog) awaitHeaders(a *stack.Attempt) {
	a.Upload = body.NewUpload(a.Req)
	if w.Open(a); a.Upload != nil {
		context.AfterFunc(a.Req.Context(), a.Upload.Unblock)
	}
	w.longest = timelimit.Long
	if a.Automatic > 0 && a.Patience > 0 { // requests that hang must not use up the patience
		w.limits.Deadline, w.limits.Total = w.Began.Add(a.Automatic), a.Automatic
		if a.Number > 1 {
			w.longest = min(timelimit.Overtime(a.Automatic), a.Deadline.Sub(w.Began))
		}
	}
	at := mono.Never
	if w.limits.Total > 0 {
		at = w.limits.Deadline
	}
	if a.PerAttempt > 0 {
		at = min(at, w.Began.Add(a.PerAttempt))
	}
	if at != mono.Never {
		w.Timer.Set(alarm.Limit, (*headerAlarm)(w), max(at, w.Began), w.Began)
	}
}

// headerAlarm cuts an attempt whose response headers are late.
type headerAlarm watchdog

func (h *headerAlarm) Ring(now mono.Time) mono.Time {
	w := (*watchdog)(h)
	c, limits, up := w.call, w.limits, w.Upload().Progress()
	if up.Waiting && header.IsStream(w.Request().Header) {
		up.Last = now // the caller has nothing to say yet, which a stream may
	}
	attemptEnd, totalEnd := mono.Never, mono.Never
	if limits.PerAttempt > 0 {
		attemptEnd = w.afterUpload(w.Began.Add(limits.PerAttempt), up)
	}
	total := w.total()
	if total > 0 {
		totalEnd = w.afterUpload(limits.Deadline.Add(total-limits.Total), up)
	}
	switch {
	case now >= totalEnd && w.getsOvertime(total):
		return h.Ring(now)
	case now >= totalEnd:
		squeezed := now.Sub(w.Began) < total/2 // most of the time went on our own waits
		w.hurried = w.cutter.cutAttempt(w, "Timeout.Total", total) && (squeezed || c.Options.Total > 0)
	case now >= attemptEnd:
		w.hurried = w.cutter.cutAttempt(w, "Timeout.Attempt", limits.PerAttempt) && c.Options.Attempt > 0
	default:
		return min(attemptEnd, totalEnd)
	}
	return mono.Never
}

// total returns the call's limit, or 0 if only the caller's deadline applies. A read's
// automatic limit may have grown since the start: by a slow answer to its kind, or by a 1xx response.
func (w *watchdog) total() time.Duration {
	c, limits := w.call, &w.limits
	if limits.Total == 0 || limits.Automatic == 0 || c.Polls || !c.OnlyReads || c.Resumes != 0 {
		return limits.Total
	}
	start := limits.Deadline.Add(-limits.Total)
	afterInterim := min(w.LastInterim().Sub(start)+timelimit.Short, timelimit.Long)
	return max(limits.Total, timelimit.Read(c.Service.Evidence.Latency(c.Kind)), afterInterim)
}

// getsOvertime is for a call that has reached its total. It raises that limit, if the call may have more.
func (w *watchdog) getsOvertime(total time.Duration) bool {
	if w.limits.Automatic == 0 {
		return false
	}
	longer := w.overtime.Ask(w.call, total, w.longest)
	if longer > 0 {
		w.limits.Deadline, w.limits.Total = w.limits.Deadline.Add(longer-w.limits.Total), longer
	}
	return longer > 0
}

// afterUpload moves the end of a limit back by the time for which the upload has been moving.
func (w *watchdog) afterUpload(end mono.Time, up body.Progress) mono.Time {
	end = end.Add(up.Span())
	if up.First != 0 && !up.Brief {
		// Socket buffers hide the end of an upload, so its last Read starts a wait of its own.
		end = max(end, up.Last.Add(cmp.Or(w.idleLimit(w.call), usualIdle)))
	}
	return end
}

func (w *watchdog) timeout(field string, limit time.Duration) error {
	return w.call.Service.Timeout(w.Request(), field, limit)
}

// endWait ends the wait for headers, and with it the attempt unless there is a body to guard.
func (w *watchdog) endWait() {
	if w.body == nil {
		w.Cancel()
	}
	w.overtime.End()
}
