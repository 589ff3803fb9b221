package stack

import (
	"context"
	"net/http"
	"sync/atomic"
)

// Scope is a copy of a request with a context of its own, through which an
// attempt can be cut without ending the call. Whoever opens one must release it.
type Scope struct {
	req    http.Request
	cancel context.CancelCauseFunc
	cause  atomic.Pointer[error] // why it was cut, or settled once it cannot be
}

// settled is compared by address only.
var settled error

// Open makes s the scope of c's attempt, and returns the request to send.
func (s *Scope) Open(c *Call, req *http.Request) *http.Request {
	ctx, cancel := context.WithCancelCause(req.Context())
	s.req, s.cancel, c.Attempt.scope = *req.WithContext(ctx), cancel, s
	return &s.req
}

// Request returns what Open did.
func (s *Scope) Request() *http.Request { return &s.req }

// Scope returns the innermost scope of the attempt, or nil if it has none.
func (a *Attempt) Scope() *Scope { return a.scope }

// Cut makes the attempt fail with cause. It reports false if it is too late for
// that, because the attempt has its result.
func (s *Scope) Cut(cause error) bool {
	if !s.cause.CompareAndSwap(nil, &cause) {
		return false
	}
	s.cancel(cause)
	return true
}

// Release ends the context.
func (s *Scope) Release() { s.cancel(nil) }

// Cancel releases s, which makes it a body.Canceller.
func (s *Scope) Cancel() { s.Release() }

// BodyEnded releases s, which makes it a body.Watcher.
func (s *Scope) BodyEnded() { s.Release() }

// settle returns the cause of a cut, and rules out any later one.
func (s *Scope) settle() error {
	if s == nil || s.cause.CompareAndSwap(nil, &settled) {
		return nil
	}
	return *s.cause.Load()
}
