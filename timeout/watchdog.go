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
)

// watchdog follows one attempt from its start to the end of its body. Progress
// never touches the timer: when an alarm rings, it looks at what has happened
// meanwhile, and either cuts the attempt or sets itself again.
type watchdog struct {
	stack.Scope
	limits
	service *stack.Service
	upload  *body.Upload

	// These are for the wait for headers, during which only the alarm changes them.
	call    stack.Call
	began   mono.Time
	claim   func() bool
	claimed bool
	hurried bool // the cut came sooner than the host's policy would have made it

	// These are for the body.
	body    body.Watched
	empty   bool // the response declares that it has no body
	stalled atomic.Bool
}

// start sets the alarm for the headers, and returns the attempt to send.
func (w *watchdog) start(a stack.Attempt, lim limits) stack.Attempt {
	w.limits, w.service, w.upload = lim, a.Service, a.Upload
	w.call, w.began, w.claim = a.Call, a.Began, a.Claim
	a = w.Open(a)
	if w.upload != nil {
		context.AfterFunc(a.Req.Context(), w.upload.Unblock)
	}
	w.Timer.Set(alarm.Limit, (*headerAlarm)(w), min(w.cutTimes(body.Progress{})), a.Began)
	return a
}

// cutTimes returns when the attempt limit and the total limit run out. The time
// for which an upload has been moving counts against neither.
func (w *watchdog) cutTimes(up body.Progress) (attempt, total mono.Time) {
	attempt, total = mono.Never, mono.Never
	// Socket buffers hide the end of an upload, so its last Read starts a wait of its own.
	var floor mono.Time
	if up.First != 0 && !up.Brief {
		floor = up.Last.Add(cmp.Or(w.idle, defaultBodyIdle))
	}
	if w.attempt > 0 {
		attempt = max(w.began.Add(w.attempt).Add(up.Span()), floor)
	}
	if w.call.Total > 0 {
		total = max(w.call.Deadline.Add(up.Span()), floor)
	}
	return attempt, total
}

// headerAlarm cuts an attempt whose response headers are late.
type headerAlarm watchdog

func (h *headerAlarm) Ring(now mono.Time) mono.Time {
	w := (*watchdog)(h)
	c, up := w.call, w.upload.Progress()
	if up.Waiting && header.IsStream(c.Req.Header) {
		up.Last = now // the caller has nothing to say yet, which a stream may
	}
	attempt, total := w.cutTimes(up)
	switch {
	case now >= total:
		squeezed := now.Sub(w.began) < c.Total/2 // most of the time went on our own waits
		w.hurried = w.Cut(w.timeout("Timeout.Total", c.Total)) && (squeezed || c.Options.Total > 0)
	case now < attempt:
		return min(attempt, total)
	case w.automatic && !w.claim():
		w.attempt = 0
		return total
	default:
		w.claimed = w.automatic
		w.hurried = w.Cut(w.timeout("Timeout.Attempt", w.attempt)) && c.Options.Attempt > 0
	}
	return mono.Never
}

func (w *watchdog) timeout(field string, limit time.Duration) error {
	return w.service.Timeout(w.Request(), field, limit)
}

// headersCame ends the wait for headers, and starts to guard the body of r if it has one.
func (w *watchdog) headersCame(r *stack.Result) {
	if r.Body == body.Untouchable {
		w.Timer.Stop()
		return
	}
	w.body.Guard(r.Resp, w)
	w.empty = r.Body == body.Empty
	switch {
	case w.empty:
		w.Timer.Set(alarm.Limit, (*bodyAlarm)(w), r.Ended.Add(cmp.Or(w.idle, defaultBodyIdle)), r.Ended)
	case w.idle > 0 && r.Body != body.Stream:
		w.Timer.Set(alarm.Limit, (*bodyAlarm)(w), r.Ended.Add(w.idle), r.Ended)
	default:
		w.Timer.Clear(alarm.Limit)
	}
}

func (w *watchdog) cancelUnlessGuarding() {
	if !w.body.InUse() {
		w.Cancel()
	}
}

// bodyAlarm cuts a response body in which a Read has been blocked for too long.
type bodyAlarm watchdog

func (b *bodyAlarm) Ring(now mono.Time) mono.Time {
	w := (*watchdog)(b)
	if w.empty {
		go w.Cancel() // callers often leave such a body unclosed
		return mono.Never
	}
	w.body.Doze() // first, so that a Read which begins now is seen below or wakes us
	began, blocked := w.body.LastRead()
	began = max(began, w.upload.Progress().Last) // a host may answer only when it has the whole upload
	switch {
	case blocked && now < began.Add(w.idle):
		return began.Add(w.idle)
	case blocked:
		w.stalled.Store(true)
		go body.Interrupt(&w.body) // which may run a user's Close
	}
	return mono.Never
}

// Wake implements body.Guard.
func (w *watchdog) Wake() {
	began, _ := w.body.LastRead()
	w.Timer.Set(alarm.Limit, (*bodyAlarm)(w), began.Add(w.idle), began)
}

// Explain implements body.Guard.
func (w *watchdog) Explain(err error) error {
	if w.stalled.Load() {
		return w.timeout("Timeout.BodyIdle", w.idle)
	}
	return err
}
