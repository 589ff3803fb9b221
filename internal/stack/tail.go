package stack

import (
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/longpoll"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/neterr"
	"github.com/resilienthttp/resilienthttp/transport"
)

// WholeBodyLimit is the field of the one limit after which a body cannot go on.
const WholeBodyLimit = "Timeout.Body"

// Tail is a response body, with what is kept of its call until it ends. Layers may
// add to it while the result passes through them, and only read it afterwards.
//
// The attempt timeout brings one as part of its own allocation, and auditors and
// resumers last as long as a host. So following a healthy body allocates nothing.
type Tail struct {
	body.Watched
	Route   *Route
	Req     *http.Request // the caller's own
	Start   mono.Time     // of the call
	Began   mono.Time     // when the headers came
	Content header.Content
	From    Source  // as in Result
	Resumer Resumer // may be nil

	auditors [2]Auditor // the balancer's and the breaker's
	upload   *body.Upload
	stream   bool // declared by the response, or asked for by the request
}

// Auditor is told what the end of a body says of its host: Success, a failure that
// [Blames] it, or neither. It is not told of streams, which often end by a cut.
type Auditor interface {
	Audit(t *Tail, class transport.Class)
}

// AuditorFunc makes a function an [Auditor].
type AuditorFunc func(t *Tail, class transport.Class)

// Audit calls f.
func (f AuditorFunc) Audit(t *Tail, class transport.Class) { f(t, class) }

// Resumer returns the rest of a body that has broken with err, or nil.
type Resumer interface {
	Resume(t *Tail, err error) io.ReadCloser
}

// Follow returns the tail of r, or nil if r is no success or has no body to wait for.
func (c *Call) Follow(r *Result) *Tail {
	if r.Class != transport.Success || r.Body != body.Ordinary && r.Body != body.Stream {
		return nil
	}
	if r.Tail == nil {
		r.Tail = new(Tail)
	}
	t := r.Tail
	if t.Route == nil {
		t.Route, t.Req, t.Start, t.Began = c.route, c.Original, c.Start, r.Ended
		t.upload, t.stream = r.Upload, r.Body == body.Stream || r.Resp.ContentLength < 0 && longpoll.Watches(c.Req)
		t.Follow(r.Resp, t)
	}
	return t
}

// Audit has a told of the end of r's body. It reports false if that will not happen.
func (c *Call) Audit(r *Result, a Auditor) bool {
	t := c.Follow(r)
	if t == nil || t.stream {
		return false
	}
	t.auditors = [2]Auditor{a, t.auditors[0]}
	return true
}

// Service returns the service that the body comes from.
func (t *Tail) Service() *Service { return t.Route.service }

// After implements body.Sequel.
func (t *Tail) After(err error) io.ReadCloser {
	class := t.Judge(err)
	if Blames(class) {
		why := transport.ReasonConnection
		if neterr.IsTimeout(err) || Expired(t.Req.Context()) {
			why = transport.ReasonTimeout
		}
		t.Service().Note(t.Req, transport.Event{Kind: transport.KindBodyFailure, Reason: why, Rule: timeoutRule(t.Req.Context(), err)})
	}
	for _, a := range t.auditors {
		if a != nil {
			a.Audit(t, class)
		}
	}
	if t.Resumer == nil || !MayPass(class) {
		return nil
	}
	return t.Resumer.Resume(t, err)
}

// Blames reports whether class is a failure of the host.
func Blames(class transport.Class) bool {
	return class == transport.Transient || class == transport.Failed
}

// MayPass reports whether class is worth another request.
func MayPass(class transport.Class) bool {
	return class == transport.Transient || class == transport.Throttled
}

// Judge returns the class of a body that has just ended with err. As with headers, a
// limit that one caller has set blames the host only after a fair wait.
func (t *Tail) Judge(err error) transport.Class {
	if err == nil || err == io.EOF { //nolint:errorlint // a Reader returns EOF itself
		return transport.Success
	}
	ctx := t.Req.Context()
	began, _ := t.LastRead()
	waited := mono.Now().Sub(began)
	cut, ours := errors.AsType[*transport.TimeoutError](err)
	switch late := Expired(ctx); {
	case t.Unwanted(), t.upload.Progress().Broken:
		return transport.Abandoned
	case late && waited >= fairWait && !t.mayBeQuiet():
		return transport.Failed
	case late, ours && !t.stream && t.upload.Progress().Waiting: // the host may need the rest of the upload
		return transport.Inconclusive
	case ctx.Err() != nil, canceledByChannel(t.Req):
		return transport.Abandoned
	case ours && cut.Field == WholeBodyLimit && (t.stream || waited < time.Millisecond): // no Read was kept waiting
		return transport.Inconclusive
	case ours && cut.Field == WholeBodyLimit:
		return transport.Failed
	case ours && optionsFrom(ctx).BodyIdle > 0 && waited < fairWait:
		return transport.Throttled
	}
	return transport.Transient
}

// mayBeQuiet reports whether the body may rightly have nothing to say: it is a stream,
// has paused after a whole line, or waits for the caller's own upload.
func (t *Tail) mayBeQuiet() bool {
	_, polls := longpoll.Waits(t.Req)
	return t.stream || polls || longpoll.AcceptsEvents(t.Req) || t.upload.Progress().Waiting || t.Count() > 0 && !t.MidLine()
}

// Doubt says whether headers have stopped being proof of success, as they do when a
// body fails. The zero value has no doubt. It is safe for concurrent use.
type Doubt struct{ left atomic.Int32 }

// wholeBodies is how many bodies in a row must end well to lift a Doubt.
const wholeBodies = 8

// Holds reports whether a success should be counted only when its body has ended.
func (d *Doubt) Holds() bool { return d.left.Load() > 0 }

// Add takes in the class of a body that has ended.
func (d *Doubt) Add(class transport.Class) {
	if Blames(class) {
		d.left.Store(wholeBodies)
	} else if class == transport.Success && d.Holds() { // or the count would wrap around in the end
		d.left.Add(-1)
	}
}
