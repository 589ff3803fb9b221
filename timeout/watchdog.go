package timeout

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// watchdog follows one attempt from its start to the end of its body, with one
// timer. Progress never touches the timer: when it fires, it looks at what has
// happened meanwhile, and either cuts or sets itself again.
type watchdog struct {
	scope  stack.Scope
	body   body.Watched
	host   *stack.Host
	upload *body.Upload
	idle   time.Duration

	mu    sync.Mutex
	timer *time.Timer
	due   mono.Time // when the timer fires; mono.Never while it is not set

	// These are for the wait for headers.
	call      *stack.Call
	attempt   time.Duration // 0 if there is no limit on this attempt
	automatic bool          // the attempt limit holds only if a retry can be claimed
	streaming bool          // the upload is a declared stream
	hurried   bool          // it was cut sooner than the host's policy would have

	phase   phase
	empty   bool // the response declares that it has no body
	stalled bool // its body has been cut
}

type phase uint8

const (
	awaitingHeaders phase = iota
	readingBody
	finished
)

// watch starts a watchdog, and returns the request to send under it.
func (t *Transport) watch(c *stack.Call, req *http.Request, l limits) (*watchdog, *http.Request) {
	w := new(watchdog)
	w.host, w.call, w.upload, w.due = t.host, c, c.Attempt.Upload, mono.Never
	w.attempt, w.automatic, w.idle = l.attempt, l.automatic, l.idle
	req = w.scope.Open(c, req)
	if w.upload != nil {
		w.streaming = header.IsStream(req.Header)
		context.AfterFunc(req.Context(), w.upload.Unblock)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.fireBy(min(w.cutTimes(body.Progress{})), c.Attempt.Begin())
	return w, req
}

// cutTimes returns when the attempt limit and the total limit run out.
func (w *watchdog) cutTimes(up body.Progress) (attempt, total mono.Time) {
	attempt, total = mono.Never, mono.Never
	// Socket buffers hide the end of an upload, so its last Read starts a wait of its own.
	var floor mono.Time
	if up.First != 0 && !up.Brief {
		floor = up.Last.Add(cmp.Or(w.idle, defaultBodyIdle))
	}
	if w.attempt > 0 {
		attempt = max(w.call.Attempt.Begin().Add(w.attempt).Add(up.Span()), floor)
	}
	if w.call.Total > 0 {
		total = max(w.call.Deadline.Add(up.Span()), floor)
	}
	return attempt, total
}

// fireBy makes sure that the timer fires no later than at.
func (w *watchdog) fireBy(at, now mono.Time) {
	switch {
	case at >= w.due:
		return
	case w.timer == nil:
		w.timer = time.AfterFunc(at.Sub(now), w.fire)
	default:
		w.timer.Reset(at.Sub(now))
	}
	w.due = at
}

// fire cuts a stalled body only after check, because a Close is not our code and
// must not run under the lock.
func (w *watchdog) fire() {
	if stalled := w.check(); stalled {
		body.Interrupt(&w.body) // the reader is told why
	}
}

func (w *watchdog) check() (stalled bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.due = mono.Never
	if w.phase == awaitingHeaders {
		w.checkHeaders(mono.Now())
	}
	if w.phase == readingBody && w.checkBody(mono.Now()) {
		w.stalled = true
	}
	return w.stalled
}

func (w *watchdog) checkHeaders(now mono.Time) {
	c, up := w.call, w.upload.Progress()
	if w.streaming && up.Waiting {
		up.Last = now // the caller has nothing to say yet, which a stream may
	}
	attempt, total := w.cutTimes(up)
	switch {
	case now >= total:
		squeezed := now.Sub(c.Attempt.Begin()) < c.Total/2 // most of the time went on our own waits
		w.hurried = w.scope.Cut(w.host.Timeout(w.scope.Request(), "Timeout.Total", c.Total)) && (squeezed || c.Options.Total > 0)
	case now < attempt:
		w.fireBy(min(attempt, total), now)
	case w.automatic && !c.Attempt.Claim():
		w.attempt = 0
		w.fireBy(total, now)
	default:
		c.Attempt.Claimed = w.automatic
		w.hurried = w.scope.Cut(w.host.Timeout(w.scope.Request(), "Timeout.Attempt", w.attempt)) && c.Options.Attempt > 0
	}
}

func (w *watchdog) checkBody(now mono.Time) (stalled bool) {
	if w.empty {
		w.scope.Release() // callers often leave such a body unclosed
	}
	if w.idle == 0 {
		return false
	}
	w.body.Doze() // first, so that a Read which begins now is seen below or wakes us
	began, blocked := w.body.LastRead()
	began = max(began, w.upload.Progress().Last) // a host may answer only when it has the whole upload
	if blocked && now < began.Add(w.idle) {
		w.fireBy(began.Add(w.idle), now)
		return false
	}
	return blocked
}

// endWait ends the wait for headers in failure, and reports whether that was a hurried cut.
func (w *watchdog) endWait() (hurried bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.leave(finished)
	return w.hurried
}

// handOverTo ends the wait for headers, and starts to watch the body of resp.
func (w *watchdog) handOverTo(resp *http.Response) {
	w.mu.Lock()
	defer w.mu.Unlock()
	kind := w.call.Attempt.Body
	if kind == body.Untouchable {
		w.leave(finished)
		return
	}
	w.leave(readingBody)
	w.body.Guard(resp, w)
	w.empty = kind == body.Empty
	if kind == body.Stream {
		w.idle = 0
	}
	switch now := w.call.Attempt.Ended; {
	case w.empty:
		w.fireBy(now.Add(cmp.Or(w.idle, defaultBodyIdle)), now)
	case w.idle > 0 && w.due > now.Add(w.idle):
		w.body.Doze()
	}
}

// leave gives the call back the time for which its upload was moving.
func (w *watchdog) leave(next phase) {
	w.phase = next
	if w.upload != nil && w.call.Total > 0 {
		w.call.Extend(w.upload.Progress().Span())
	}
}

// Wake implements body.Guard.
func (w *watchdog) Wake() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if began, _ := w.body.LastRead(); w.phase == readingBody {
		w.fireBy(began.Add(w.idle), began)
	}
}

// Cancel implements body.Canceller.
func (w *watchdog) Cancel() { w.scope.Release() }

// Explain implements body.Guard.
func (w *watchdog) Explain(err error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stalled {
		return w.host.Timeout(w.scope.Request(), "Timeout.BodyIdle", w.idle)
	}
	return err
}

// BodyEnded implements body.Watcher.
func (w *watchdog) BodyEnded() {
	w.stop()
	// In a full-duplex exchange the upload may outlast the response.
	if w.upload == nil || !w.upload.WhenIdle(w.scope.Release) {
		w.scope.Release()
	}
}

func (w *watchdog) releaseUnlessHandedOver() {
	if !w.body.InUse() {
		w.stop()
		w.scope.Release()
	}
}

func (w *watchdog) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.phase = finished
	if w.timer != nil {
		w.timer.Stop()
	}
}
