package body

import (
	"bufio"
	"io"
	"math"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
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

// Sequel is told, once, how a body has ended, after its guard and its watchers.
type Sequel interface {
	// After is given the error of the Read that ended the body, or nil for a Close
	// between two Reads. It may return a body to go on with, which must allow a
	// Close during a Read.
	After(err error) (rest io.ReadCloser)
}

// Watched is a response body that says when it ends. It has room for all who follow
// a body, so that the Read of a usual call passes through a single wrapper.
type Watched struct {
	rc       io.ReadCloser
	guard    Guard      // may be nil
	watchers [2]Watcher // each may be nil
	sequel   Sequel     // may be nil
	rest     atomic.Pointer[io.ReadCloser]
	count    int64

	recent    Recent
	keepUntil int64 // recent is kept while count is less

	activity atomic.Int64 // when the latest Read began; negated once it returns
	midLine  atomic.Bool
	dozing   atomic.Bool
	ended    atomic.Bool
	closed   atomic.Bool
	unwanted atomic.Bool // its reader has closed or interrupted it

	smallReads uint32        // how many have come in quick succession
	buffer     *bufio.Reader // nil unless that was manyReads
}

// Watch makes w a watcher of resp's body, which nobody may be reading yet.
func Watch(resp *http.Response, w Watcher) *Watched {
	b, ok := resp.Body.(*Watched)
	if !ok || b.watchers[1] != nil || b.ended.Load() {
		b = &Watched{rc: resp.Body}
		resp.Body = b
	}
	b.watchers = [2]Watcher{w, b.watchers[0]}
	return b
}

// Guard makes b the body of resp, under g.
func (b *Watched) Guard(resp *http.Response, g Guard) { b.rc, b.guard, resp.Body = resp.Body, g, b }

// Follow gives b a sequel, and makes b the body of resp if it is not in use.
func (b *Watched) Follow(resp *http.Response, s Sequel) {
	if b.sequel = s; !b.InUse() {
		b.Guard(resp, nil)
	}
}

// InUse reports whether b has been made the body of a response.
func (b *Watched) InUse() bool { return b.rc != nil }

// unbuffered is a Watched, less its buffer.
type unbuffered Watched

func (u *unbuffered) Read(p []byte) (int, error) {
	if rest := u.rest.Load(); rest != nil {
		return (*rest).Read(p)
	}
	b, began := (*Watched)(u), int64(mono.Now())
	b.countRead(len(p), time.Duration(began+b.activity.Swap(began)))
	if b.dozing.Load() && b.dozing.Swap(false) {
		b.guard.Wake()
	}
	n, err := b.rc.Read(p)
	if n > 0 && b.midLine.Load() != (p[n-1] != '\n') {
		b.midLine.Store(p[n-1] != '\n')
	}
	b.activity.Store(-began)
	b.count += int64(n)
	if b.count < b.keepUntil && err != io.EOF { //nolint:errorlint // a Reader returns EOF itself
		b.recent.Add(p[:n])
	}
	if err == nil {
		return n, nil
	}
	if b.guard != nil && err != io.EOF { //nolint:errorlint // a Reader returns EOF itself
		err = b.guard.Explain(err)
	}
	rest := b.end(err)
	if rest == nil {
		return n, err
	}
	b.rc.Close()
	if b.rest.Store(new(rest)); b.unwanted.Load() { // a Close may have just missed it
		rest.Close()
	}
	if n > 0 {
		return n, nil
	}
	return rest.Read(p)
}

// Close may be called more than once, and during a Read.
func (b *Watched) Close() error {
	if b.closed.Swap(true) {
		return nil
	}
	if b.abandon() {
		return nil
	}
	var err error
	if _, blocked := b.LastRead(); blocked {
		b.cancelAttempt() // or net/http's gzip reader would make Close wait for the Read
		err = http.ErrBodyReadAfterClose
	}
	defer b.end(err)
	return b.rc.Close()
}

// abandon records that the reader has given up. If a sequel has taken over, it closes that and reports true.
func (b *Watched) abandon() bool {
	b.unwanted.Store(true)
	rest := b.rest.Load()
	if rest != nil {
		(*rest).Close()
	}
	return rest != nil
}

// Cut ends a blocked Read as [Interrupt] does, but on behalf of the guard and not the
// reader. The guard cancels the attempt itself.
func (b *Watched) Cut() { Interrupt(b.rc) }

func (b *Watched) cancelAttempt() {
	for _, w := range [...]Watcher{b.guard, b.watchers[0], b.watchers[1]} {
		if c, ok := w.(Canceller); ok {
			c.Cancel()
		}
	}
}

func (b *Watched) end(err error) (rest io.ReadCloser) {
	if b.ended.Load() || b.ended.Swap(true) {
		return nil
	}
	for _, w := range [...]Watcher{b.guard, b.watchers[1], b.watchers[0]} {
		if w != nil {
			w.BodyEnded()
		}
	}
	if b.sequel == nil {
		return nil
	}
	return b.sequel.After(err)
}

// Count returns how many bytes have been read. Only the goroutine that reads may ask.
func (b *Watched) Count() int64 { return b.count }

// KeepRecent makes b keep the last bytes of a body of the given length, or -1. The Read that
// completes the body keeps nothing, so a body that is read in one go costs no allocation.
func (b *Watched) KeepRecent(length int64) {
	if b.keepUntil = length; length < 0 {
		b.keepUntil = math.MaxInt64
	}
}

// Recent returns what [Watched.KeepRecent] has kept. Only the goroutine that reads may ask.
func (b *Watched) Recent() Recent { return b.recent }

// recentSize is the most that a Recent holds.
const recentSize = 512

// Recent is the last bytes that have been read from a body.
type Recent []byte

// Add appends p, and drops the oldest bytes to make room.
func (r *Recent) Add(p []byte) {
	if *r == nil && len(p) > 0 {
		*r = make(Recent, 0, recentSize)
	}
	p = p[max(len(p)-recentSize, 0):]
	stay := (*r)[max(len(*r)+len(p)-recentSize, 0):]
	*r = append(append((*r)[:0], stay...), p...)
}

// Unwanted reports whether the reader has closed or interrupted b.
func (b *Watched) Unwanted() bool { return b.unwanted.Load() }

// LastRead returns when the latest Read began, and whether it is still blocked.
func (b *Watched) LastRead() (began mono.Time, blocked bool) {
	at := b.activity.Load()
	return mono.Time(max(at, -at)), at > 0
}

// MidLine reports whether something has been read, and does not end with a newline.
func (b *Watched) MidLine() bool { return b.midLine.Load() }

// Doze asks for the guard to be woken by the next Read.
func (b *Watched) Doze() { b.dozing.Store(true) }
