package body

import (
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
	length int64 // as declared; not positive if unknown

	mu       sync.Mutex
	progress Progress
	open     int
	latest   *uploadBody
	onClose  func()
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

// Track returns a copy of req whose body reports to the returned Upload, as do
// the bodies with which net/http may resend it.
func Track(req *http.Request) (*http.Request, *Upload) {
	u := &Upload{length: req.ContentLength}
	tracked := *req
	tracked.Body = u.wrap(req.Body)
	if req.GetBody != nil {
		tracked.GetBody = func() (io.ReadCloser, error) {
			rc, err := req.GetBody()
			if err != nil {
				return nil, err
			}
			return u.wrap(rc), nil
		}
	}
	return &tracked, u
}

// Progress returns how far u has got. A nil Upload has not begun.
func (u *Upload) Progress() Progress {
	if u == nil {
		return Progress{}
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.progress
}

// AfterClose arranges for f to run when the transport closes the body. It
// reports false, and arranges nothing, if the transport has done so already.
func (u *Upload) AfterClose(f func()) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.open > 0 {
		u.onClose = f
	}
	return u.open > 0
}

func (u *Upload) wrap(rc io.ReadCloser) io.ReadCloser {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.open++
	u.latest = &uploadBody{rc: rc, upload: u}
	return u.latest
}

// Unblock closes the body if a Read is blocked in the caller's reader. Over
// HTTP/1, net/http would wait for that Read although the request is cancelled.
func (u *Upload) Unblock() {
	if u.Progress().Waiting {
		u.mu.Lock()
		latest := u.latest
		u.mu.Unlock()
		_ = latest.Close() // the call fails with the cause of the cut
	}
}

// uploadBody's fields after upload are guarded by upload.mu.
type uploadBody struct {
	rc     io.ReadCloser
	upload *Upload
	read   int64
	closed bool
}

func (b *uploadBody) Read(p []byte) (int, error) {
	u := b.upload
	u.mu.Lock()
	if u.progress.First == 0 {
		u.progress.First = mono.Now()
		u.progress.Last = u.progress.First
	}
	u.progress.Waiting = true
	u.mu.Unlock()

	n, err := b.rc.Read(p)

	u.mu.Lock()
	defer u.mu.Unlock()
	b.read += int64(n)
	if !b.closed { // after that, an error is the transport's own doing
		u.progress.Last, u.progress.Waiting = mono.Now(), false
		whole := err != nil || b.read == u.length
		u.progress.Brief = whole && b.read <= smallSize && u.progress.Span() < briefTime
		u.progress.Broken = u.progress.Broken || belies(u.length, b.read, err)
	}
	return n, err
}

func (b *uploadBody) Close() error {
	u := b.upload
	u.mu.Lock()
	if b.closed {
		u.mu.Unlock()
		return nil
	}
	b.closed = true
	u.open--
	then := u.onClose
	u.mu.Unlock()

	if then != nil {
		defer then()
	}
	return b.rc.Close()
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
