package stack

import (
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/longpoll"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/neterr"
	"github.com/resilienthttp/resilienthttp/transport"
)

// WholeBodyLimit is the field of the one limit after which a body cannot go on.
const WholeBodyLimit = "Timeout.Body"

// Follow returns the Tail of r, which will report it if the host breaks the body. It
// returns nil if r is no success, or has no body to wait for.
func (c *Call) Follow(r *Result) *Tail {
	hasBody := r.Body == body.Ordinary || r.Body == body.Stream
	if r.Class != transport.Success || !hasBody {
		return nil
	}
	t := c.Watch(r)
	if !t.followed {
		asksForStream := r.Resp.ContentLength < 0 && longpoll.Watches(c.Req)
		t.followed, t.stream = true, r.Body == body.Stream || asksForStream
		t.hooks = append(t.hooks, HookFunc(noteFailure))
	}
	return t
}

// Audit has h told what the end of r's body says of the host. It reports false if that
// will not happen: there is no body to follow, or it is a stream, which often ends by a cut.
func (c *Call) Audit(r *Result, h Hook) bool {
	t := c.Follow(r)
	if t == nil || t.stream {
		return false
	}
	t.hooks = append(t.hooks, h)
	return true
}

func noteFailure(t *Tail, class transport.Class) {
	if !Blames(class) {
		return
	}
	ctx, why := t.Original.Context(), transport.ReasonConnection
	if neterr.IsTimeout(t.err) || Expired(ctx) {
		why = transport.ReasonTimeout
	}
	t.Service.Note(t.Original, transport.Event{Kind: transport.KindBodyFailure, Reason: why, Rule: timeoutRule(ctx, t.err)})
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
	ctx := t.Original.Context()
	began, _ := t.LastRead()
	waited := mono.Now().Sub(began)
	cut, ours := errors.AsType[*transport.TimeoutError](err)
	switch late := Expired(ctx); {
	case t.unwanted.Load(), t.upload.Progress().Broken:
		return transport.Abandoned
	case late && waited >= fairWait && !t.mayBeQuiet():
		return transport.Failed
	case late, ours && !t.stream && t.upload.Progress().Waiting: // the host may need the rest of the upload
		return transport.Inconclusive
	case ctx.Err() != nil, canceledByChannel(t.Original):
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
	_, polls := longpoll.Waits(t.Original)
	return t.stream || polls || longpoll.AcceptsEvents(t.Original) || t.upload.Progress().Waiting || t.last.Load() == '\n'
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
