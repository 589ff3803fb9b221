package stack

import (
	"bufio"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Hook is told, once, that a response body has ended: at EOF, at a read error or at
// Close, whichever is first. The class is what [Tail.Judge] makes of that end.
type Hook interface {
	BodyEnded(t *Tail, class transport.Class)
}

// HookFunc makes a function a [Hook].
type HookFunc func(t *Tail, class transport.Class)

// BodyEnded calls f.
func (f HookFunc) BodyEnded(t *Tail, class transport.Class) { f(t, class) }

// Tail is a response body, with what is kept of its call until it ends. It is the one
// wrapper for all the layers that follow a body. They add their hooks while the result
// passes through them. Afterwards one goroutine reads, and any may call the other methods.
//
// Each [Scope] has room for a Tail, so following a healthy body allocates nothing.
type Tail struct {
	*Origin
	rc       io.ReadCloser
	scope    *Scope       // of the attempt; may be nil
	upload   *body.Upload // may be nil
	followed bool         // by [Call.Follow]
	stream   bool         // declared by the response, or asked for by the request
	hooks    []Hook
	room     [5]Hook // for the usual hooks

	activity atomic.Int64 // when the latest Read began; negated once it returns
	last     atomic.Int32 // the last byte that was read, or -1
	onRead   atomic.Pointer[func()]
	cause    atomic.Pointer[error] // see FailWith
	unwanted atomic.Bool           // its reader has closed or abandoned it
	closed   atomic.Bool
	ended    atomic.Bool
	err      error // that ended it; nil for a Close between two Reads

	smallReads int           // how many have come in quick succession
	buffer     *bufio.Reader // nil unless that was manyReads
}

// Watch returns the Tail of r, and first wraps the body in one if this call has not done so.
func (o *Origin) Watch(r *Result) *Tail {
	if t, ok := r.Resp.Body.(*Tail); ok && t.Origin == o {
		return t
	}
	return new(Tail).wrap(o, r)
}

func (t *Tail) wrap(o *Origin, r *Result) *Tail {
	t.Origin, t.upload = o, r.Upload
	t.hooks = t.room[:0]
	t.last.Store(-1)
	t.rc, r.Resp.Body = r.Resp.Body, t
	return t
}

// OnEnd adds a hook that gives back something which the body holds. It runs before the
// hooks of [Call.Audit], since those tell observers, who may call the client again.
func (t *Tail) OnEnd(h Hook) {
	t.hooks = append(t.hooks, nil) // slices.Insert would allocate
	copy(t.hooks[1:], t.hooks)
	t.hooks[0] = h
}

// OnNextRead has f called once, when the next Read begins.
func (t *Tail) OnNextRead(f func()) { t.onRead.Store(&f) }

// FailWith makes cause the error of any Read that fails from now on. It goes before a
// cut, which the body underneath would report as a mere cancellation.
func (t *Tail) FailWith(cause error) { t.cause.Store(&cause) }

// LastRead returns when the latest Read began, and whether it is still blocked.
func (t *Tail) LastRead() (began mono.Time, blocked bool) {
	at := t.activity.Load()
	return mono.Time(max(at, -at)), at > 0
}

// MidLine reports whether something has been read, and does not end with a newline.
func (t *Tail) MidLine() bool {
	last := t.last.Load()
	return last >= 0 && last != '\n'
}

// Each Read costs a look at the clock. So a body gets a buffer once manyReads small
// Reads have come in quick succession. A slow reader gets none, because only its
// Reads show that it is still at work.
const (
	smallRead  = 4 << 10
	quickRead  = 100 * time.Microsecond
	manyReads  = 8
	bufferSize = 16 << 10
)

// buffers holds those of bodies that were read to their end.
var buffers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, bufferSize) }}

func (t *Tail) Read(p []byte) (int, error) {
	if t.buffer == nil {
		return t.read(p)
	}
	if t.closed.Load() { // the body underneath is ahead of the reader, and may be at its EOF
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := t.buffer.Read(p)
	if err != nil {
		t.buffer.Reset(nil)
		buffers.Put(t.buffer)
		t.buffer = nil
	}
	return n, err
}

// unbuffered is what the buffer of a Tail reads from.
type unbuffered struct{ *Tail }

func (u unbuffered) Read(p []byte) (int, error) { return u.read(p) }

func (t *Tail) read(p []byte) (int, error) {
	began := int64(mono.Now())
	sincePrevious := time.Duration(began + t.activity.Swap(began))
	if len(p) > smallRead || sincePrevious > quickRead {
		t.smallReads = 0
	} else if t.smallReads++; t.smallReads == manyReads && t.buffer == nil {
		t.buffer = buffers.Get().(*bufio.Reader)
		t.buffer.Reset(unbuffered{t})
	}
	if t.onRead.Load() != nil {
		(*t.onRead.Swap(nil))()
	}

	n, err := t.rc.Read(p)
	if n > 0 {
		t.last.Store(int32(p[n-1]))
	}
	t.activity.Store(-began)
	if err != nil {
		if cause := t.cause.Load(); cause != nil && err != io.EOF {
			err = *cause
		}
		t.end(err)
	}
	return n, err
}

// Close may be called more than once, and during a Read.
func (t *Tail) Close() error {
	if t.closed.Swap(true) {
		return nil
	}
	t.unwanted.Store(true)
	var err error
	if _, blocked := t.LastRead(); blocked {
		t.Abandon() // or net/http's gzip reader would make Close wait for the Read
		err = http.ErrBodyReadAfterClose
	}
	defer t.end(err)
	return t.rc.Close()
}

// Inner implements body.Wrapper.
func (t *Tail) Inner() io.ReadCloser { return t.rc }

// Abandon implements body.Wrapper. It cancels the attempt.
func (t *Tail) Abandon() {
	t.unwanted.Store(true)
	if t.scope != nil {
		t.scope.Cancel()
	}
}

func (t *Tail) end(err error) {
	if t.ended.Swap(true) {
		return
	}
	t.err = err
	class := t.Judge(err)
	for _, h := range t.hooks {
		h.BodyEnded(t, class)
	}
}
