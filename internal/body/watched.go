package body

import (
	"bufio"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/mono"
)

// Each Read underneath costs a look at the clock. A long body that is read in
// small pieces gets a buffer, so that those are few.
const (
	smallRead  = 4 << 10
	manyReads  = 256
	bufferSize = 16 << 10
)

// Watcher is told, once, that a response body has ended: at EOF, at a read
// error or at Close, whichever is first.
type Watcher interface{ BodyEnded() }

// Canceller is a Watcher that can cancel the attempt, which ends a blocked Read.
type Canceller interface{ Cancel() }

// Guard is a Watcher that may cut the body short.
type Guard interface {
	Watcher
	// Wake is called by the first Read after [Watched.Doze].
	Wake()
	// Explain returns the error for a Read that failed with err.
	Explain(err error) error
}

// Watched is a response body that says when it ends. It has room for a guard and
// a watcher, so that the Read of a usual call passes through a single wrapper.
type Watched struct {
	rc      io.ReadCloser
	guard   Guard   // may be nil
	watcher Watcher // may be nil

	activity atomic.Int64 // when the latest Read began; negated once it returns
	midLine  atomic.Bool
	dozing   atomic.Bool
	ended    atomic.Bool
	closed   atomic.Bool

	smallReads uint32
	buffer     *bufio.Reader
}

// Watch makes w a watcher of resp's body, which nobody may be reading yet.
func Watch(resp *http.Response, w Watcher) *Watched {
	b, ok := resp.Body.(*Watched)
	if !ok || b.watcher != nil || b.ended.Load() {
		b = &Watched{rc: resp.Body}
		resp.Body = b
	}
	b.watcher = w
	return b
}

// Guard makes b the body of resp, under g.
func (b *Watched) Guard(resp *http.Response, g Guard) { b.rc, b.guard, resp.Body = resp.Body, g, b }

// InUse reports whether b has been made the body of a response.
func (b *Watched) InUse() bool { return b.rc != nil }

func (b *Watched) Read(p []byte) (int, error) {
	if b.buffer != nil && !b.closed.Load() {
		return b.buffer.Read(p)
	}
	if len(p) <= smallRead {
		if b.smallReads++; b.smallReads == manyReads {
			b.buffer = bufio.NewReaderSize((*unbuffered)(b), bufferSize)
		}
	}
	return (*unbuffered)(b).Read(p)
}

// unbuffered is a Watched, less its buffer.
type unbuffered Watched

func (u *unbuffered) Read(p []byte) (int, error) {
	b, began := (*Watched)(u), int64(mono.Now())
	b.activity.Store(began)
	if b.dozing.Load() && b.dozing.Swap(false) {
		b.guard.Wake()
	}
	n, err := b.rc.Read(p)
	if n > 0 && b.midLine.Load() != (p[n-1] != '\n') {
		b.midLine.Store(p[n-1] != '\n')
	}
	b.activity.Store(-began)
	if err != nil {
		if b.guard != nil && err != io.EOF { //nolint:errorlint // a Reader returns EOF itself
			err = b.guard.Explain(err)
		}
		b.end()
	}
	return n, err
}

// Close may be called more than once, and during a Read.
func (b *Watched) Close() error {
	if b.closed.Swap(true) {
		return nil
	}
	defer b.end()
	if _, blocked := b.LastRead(); blocked {
		b.cancelAttempt() // or net/http's gzip reader would make Close wait for the Read
	}
	return b.rc.Close()
}

func (b *Watched) cancelAttempt() {
	for _, w := range [...]Watcher{b.guard, b.watcher} {
		if c, ok := w.(Canceller); ok {
			c.Cancel()
		}
	}
}

func (b *Watched) end() {
	if b.ended.Load() || b.ended.Swap(true) {
		return
	}
	if b.guard != nil {
		b.guard.BodyEnded()
	}
	if b.watcher != nil {
		b.watcher.BodyEnded()
	}
}

// LastRead returns when the latest Read began, and whether it is still blocked.
func (b *Watched) LastRead() (began mono.Time, blocked bool) {
	at := b.activity.Load()
	return mono.Time(max(at, -at)), at > 0
}

// MidLine reports whether something has been read, and does not end with a newline.
func (b *Watched) MidLine() bool { return b.midLine.Load() }

// Doze asks for the guard to be woken by the next Read.
func (b *Watched) Doze() { b.dozing.Store(true) }
