package body

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
)

// smallSize is the most that a replayable body may hold and go unwrapped.
const smallSize = 64 << 10

// briefTime is how soon a small body must be read through to count as no upload at all.
const briefTime = 100 * time.Millisecond

// NeedsTracking reports whether req has a body that takes time to send. A small
// one is left alone, or net/http would send its headers in a packet of their own.
func NeedsTracking(req *http.Request) bool {
	return Present(req) && (req.GetBody == nil || req.ContentLength <= 0 || req.ContentLength > smallSize)
}

// Upload follows the sending of one request's body.
type Upload struct {
	length  int64 // as declared; not positive if unknown
	oneShot bool  // there is no GetBody
	// caller is the context of the caller's request, and sent that of the attempt.
	caller, sent context.Context
	untilRead    untilRead // takes the place of sent for a oneShot body

	mu       sync.Mutex
	progress Progress
	dialling bool // the transport awaits a connection for a oneShot body
	latest   *uploadBody
	onIdle   []func()
}

// Progress is a snapshot of an Upload.
type Progress struct {
	First, Last mono.Time // when reading began and last moved; zero before any Read
	Waiting     bool      // a Read is blocked in the caller's reader
	Brief       bool      // it has all been read, and was small and ready at once
	Broken      bool      // that reader failed, or belied the declared length
}

// Span returns the time for which the upload has been moving.
func (p Progress) Span() time.Duration { return p.Last.Sub(p.First) }

// NewUpload returns an Upload for the body of req, or nil if that needs no tracking.
func NewUpload(req *http.Request) *Upload {
	if !NeedsTracking(req) {
		return nil
	}
	return &Upload{length: req.ContentLength, oneShot: req.GetBody == nil}
}

// Track returns a copy of req whose body reports to u, as do the bodies with which
// net/http may resend it. The context is that of the caller's own request.
func (u *Upload) Track(caller context.Context, req *http.Request) *http.Request {
	u.caller, u.sent = caller, req.Context()
	tracked := *req
	if u.oneShot {
		u.untilRead = untilRead{u.sent, u}
		tracked = *req.WithContext(&u.untilRead)
	} else {
		tracked.GetBody = func() (io.ReadCloser, error) {
			rc, err := req.GetBody()
			if err != nil {
				return nil, err
			}
			return u.wrap(rc), nil
		}
	}
	tracked.Body = u.wrap(req.Body)
	return &tracked
}

// Progress returns how far u has got. A nil Upload has not begun.
func (u *Upload) Progress() Progress {
	if u == nil {
		return Progress{}
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.latest != nil {
		u.latest.lookAtFile()
	}
	return u.progress
}

// WhenIdle arranges for f to run when the transport has closed the body and is in
// no Read of it. It reports false, and arranges nothing, if that is so already.
func (u *Upload) WhenIdle(f func()) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.idle() {
		u.onIdle = append(u.onIdle, f)
	}
	return !u.idle()
}

func (u *Upload) idle() bool { return u.latest.closed && !u.latest.reading }

func (u *Upload) wrap(rc io.ReadCloser) io.ReadCloser {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.latest = &uploadBody{rc: rc, upload: u}
	if file, ok := u.latest.asFile(); ok {
		return file
	}
	return u.latest
}

// Reading reports whether the transport is still in a Read of the caller's reader.
func (u *Upload) Reading() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.latest.reading
}

// Unblock closes the body if the caller's reader allows that during a Read. Over HTTP/1,
// net/http would wait for its present or next Read although the request is cancelled.
func (u *Upload) Unblock() {
	u.mu.Lock()
	b := u.latest // nil until the request is sent
	u.mu.Unlock()
	if b != nil && closableDuringRead(b.rc) {
		_ = b.Close() // the call fails with the cause of the cut
	}
}

func (u *Upload) notifyIfIdle() {
	u.mu.Lock()
	var then []func()
	if u.idle() {
		then, u.onIdle = u.onIdle, nil
	}
	u.mu.Unlock()
	for _, f := range then {
		f()
	}
}

// belies reports whether a reader that has given read bytes, and then err, has
// failed to be a body of the declared length.
func belies(length, read int64, err error) bool {
	if err != nil && !errors.Is(err, io.EOF) {
		return true
	}
	return length > 0 && (read > length || err != nil && read < length)
}

// Unsound reports whether req's small, untracked body fails when read again, or
// belies its declared length.
func Unsound(req *http.Request) bool {
	if !Present(req) || NeedsTracking(req) {
		return false
	}
	rc, err := req.GetBody()
	if err != nil {
		return false
	}
	defer rc.Close()
	n, err := io.CopyN(io.Discard, rc, req.ContentLength+1)
	return belies(req.ContentLength, n, err)
}
