package body

import (
	"io"
	"net/http"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/mono"
)

// Watcher is told, once, that a response body has ended: at EOF, at a read
// error or at Close, whichever is first.
type Watcher interface{ BodyEnded() }

// Guard is a Watcher that may cut the body short.
type Guard interface {
	Watcher
	// Wake is called by the first Read after [Watched.Doze].
	Wake()
	// Interrupt is called by a Close that finds a Read blocked. It must end that
	// Read, since net/http's gzip reader would make Close wait for it.
	Interrupt()
}

// Watched is a response body that tells its watchers when it ends. Layers share
// one, so a Read passes through a single wrapper.
type Watched struct {
	rc       io.ReadCloser
	guard    Guard
	watchers []Watcher
	room     [2]Watcher // backs watchers

	activity atomic.Int64 // when the latest Read began; negated once it returns
	dozing   atomic.Bool
	ended    atomic.Bool
	closed   atomic.Bool
	cut      atomic.Pointer[error]
}

// Watch adds w to the watchers of resp's body, which nobody may be reading yet.
func Watch(resp *http.Response, w Watcher) *Watched {
	b, ok := resp.Body.(*Watched)
	if !ok || b.ended.Load() {
		b = new(Watched)
		b.wrap(resp)
	}
	b.watchers = append(b.watchers, w)
	return b
}

// Guard makes b the body of resp, with g as its first watcher.
func (b *Watched) Guard(resp *http.Response, g Guard) {
	b.wrap(resp)
	b.guard, b.watchers = g, append(b.watchers, g)
}

// InUse reports whether b has been made the body of a response.
func (b *Watched) InUse() bool { return b.rc != nil }

func (b *Watched) wrap(resp *http.Response) {
	b.rc, b.watchers, resp.Body = resp.Body, b.room[:0], b
}

func (b *Watched) Read(p []byte) (int, error) {
	began := int64(mono.Now())
	b.activity.Store(began)
	if b.dozing.Load() && b.dozing.Swap(false) {
		b.guard.Wake()
	}
	n, err := b.rc.Read(p)
	b.activity.Store(-began)
	if err != nil {
		if cause := b.cut.Load(); cause != nil {
			err = *cause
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
	if _, blocked := b.LastRead(); blocked && b.guard != nil {
		b.guard.Interrupt()
	}
	return b.rc.Close()
}

func (b *Watched) end() {
	if !b.ended.Load() && !b.ended.Swap(true) {
		for _, w := range b.watchers {
			w.BodyEnded()
		}
	}
}

// LastRead returns when the latest Read began, and whether it is still blocked.
func (b *Watched) LastRead() (began mono.Time, blocked bool) {
	at := b.activity.Load()
	return mono.Time(max(at, -at)), at > 0
}

// Doze asks for the guard to be woken by the next Read.
func (b *Watched) Doze() { b.dozing.Store(true) }

// Cut closes the body, and makes the Read that this interrupts fail with cause.
func (b *Watched) Cut(cause error) {
	b.cut.Store(&cause)
	_ = b.Close() // the reader is told cause instead
}
