package timeout

import (
	"cmp"
	"context"
	"sync/atomic"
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
	service *stack.Service

	// These are for the wait for headers, and must not be used after it.
	call    *stack.Origin
	limits  stack.Limits
	hurried bool // the cut came sooner than the host's policy would have made it

	body  stack.Tail
	idle  idleLimits
	cutBy atomic.Pointer[error] // the limit that has cut the body, if one has
}

// awaitHeaders changes a to run under w, and sets the alarm for its headers.
func (w *watchdog) awaitHeaders(a *stack.Attempt) {
	a.Upload = body.NewUpload(a.Req)
	if w.Open(a); a.Upload != nil {
		context.AfterFunc(a.Req.Context(), a.Upload.Unblock)
	}
	at := mono.Never
	if a.Total > 0 {
		at = min(a.Deadline, a.Start.Add(timelimit.Short)) // no automatic limit is shorter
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
	case now >= totalEnd:
		squeezed := now.Sub(w.Began) < total/2 // most of the time went on our own waits
		w.hurried = w.Cut(w.timeout("Timeout.Total", total)) && (squeezed || c.Options.Total > 0)
	case now >= attemptEnd:
		w.hurried = w.Cut(w.timeout("Timeout.Attempt", limits.PerAttempt)) && c.Options.Attempt > 0
	default:
		return min(attemptEnd, totalEnd)
	}
	return mono.Never
}

// total returns the call's limit, or 0 if only the caller's deadline applies. A read's
// automatic limit goes by the evidence as it is now, and not as it was at the start.
func (w *watchdog) total() time.Duration {
	c := w.call
	if w.limits.Total == 0 || w.setTotal(c) > 0 || c.Polls || !c.OnlyReads || c.Resumes != 0 {
		return w.limits.Total
	}
	limit, alive := timelimit.Read(c.Service.Evidence.Latency(c.Kind)), w.LastInterim()
	return max(limit, min(alive.Sub(c.Start)+timelimit.Short, timelimit.Long), w.least(w.limits))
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
	return w.service.Timeout(w.Request(), field, limit)
}

func (w *watchdog) cancelUnlessGuarding() {
	if !w.body.InUse() {
		w.Cancel()
	}
}
