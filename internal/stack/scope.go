package stack

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/alarm"
	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/transport"
)

// ErrSuperseded is the cause with which to cut an attempt that is not needed any more.
var ErrSuperseded = dial.ErrSuperseded

// Scope is a copy of a request with a context and a timer of its own, through
// which an attempt can be cut without ending the call. Whoever opens a scope must
// end it, at once or with the response body.
type Scope struct {
	Timer alarm.Timer
	Began mono.Time

	origin    *Origin
	tail      Tail
	req       http.Request
	retriable dial.Retriable
	cancel    context.CancelCauseFunc
	cause     atomic.Pointer[error] // why it was cut, or settled once it cannot be
	upload    *body.Upload
	interim   atomic.Int64 // when the latest 1xx response came
}

// settled is compared by address only.
var settled error

// Open changes a to run in s, beginning now.
func (s *Scope) Open(a *Attempt) {
	ctx, cancel := context.WithCancelCause(a.Req.Context())
	if a.Retriable {
		s.retriable.Context = ctx
		ctx = &s.retriable
	}
	s.req, s.cancel, s.upload = *a.Req.WithContext(ctx), cancel, a.Upload
	s.origin = a.Origin
	s.Timer, s.Began = alarm.Start()
	a.Req, a.Scope = &s.req, s
}

// Upload returns the upload of the attempt, or nil if that is not tracked.
func (s *Scope) Upload() *body.Upload { return s.upload }

// Request returns the request that runs in s.
func (s *Scope) Request() *http.Request { return &s.req }

// Cut makes the attempt fail with cause. It reports false if it is too late for
// that, because the attempt has its result.
func (s *Scope) Cut(cause error) bool {
	if !s.cause.CompareAndSwap(nil, &cause) {
		return false
	}
	if limit, ok := errors.AsType[*transport.TimeoutError](cause); ok {
		s.cancel(limitCutError{limit})
	} else {
		s.cancel(cause)
	}
	return true
}

// limitCutError is the cause in the context of a scope that a time limit has cut. It lets a decorator further down
// tell that cut from a cancellation, even one whose cause is another call's timeout, as in an errgroup.
type limitCutError struct{ *transport.TimeoutError }

func (c limitCutError) Unwrap() error { return c.TimeoutError }

// cutFromAbove reports whether a time limit of ours, in a transport further up, has ended ctx.
func cutFromAbove(ctx context.Context) bool {
	_, cut := context.Cause(ctx).(limitCutError) //nolint:errorlint // a cause that only wraps it is the caller's own
	return cut
}

// Interim records a 1xx response, which shows that the host is working on the request.
func (s *Scope) Interim() { s.interim.Store(int64(mono.Now())) }

// Dialling implements delivery.Scope.
func (s *Scope) Dialling(waiting bool) { s.upload.Dialling(waiting) }

// LastInterim returns when the latest 1xx response came, or zero.
func (s *Scope) LastInterim() mono.Time { return mono.Time(s.interim.Load()) }

// Cancel ends the scope at once.
func (s *Scope) Cancel() {
	s.Timer.Stop()
	s.cancel(nil)
}

// BodyEnded ends the scope, but lets an upload finish that outlasts its response,
// as in a full-duplex exchange. It implements [Hook].
func (s *Scope) BodyEnded(*Tail, transport.Class) {
	s.Timer.Stop()
	if s.upload == nil || !s.upload.WhenIdle(s.Cancel) {
		s.cancel(nil)
	}
}

// EndWith ends the scope when the response body of r ends, and returns that body.
// If there is none to wait for, it ends the scope now and returns nil.
func (s *Scope) EndWith(r *Result) *Tail {
	if r.Body == body.Untouchable {
		s.Cancel()
		return nil
	}
	t, wrapped := r.Resp.Body.(*Tail)
	if !wrapped || t.Origin != s.origin {
		t = s.tail.wrap(s.origin, r)
		t.scope = s
	}
	t.OnEnd(s)
	return t
}

func (s *Scope) beganOrNow() mono.Time {
	if s == nil {
		return mono.Now()
	}
	return s.Began
}

// settle returns the cause of a cut, and rules out any later one.
func (s *Scope) settle() error {
	if s == nil || s.cause.CompareAndSwap(nil, &settled) {
		return nil
	}
	return *s.cause.Load()
}
