package body

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"sync"
	"time"
)

// Prefetched is a body whose beginning has been read ahead. It still yields
// every byte, in order.
type Prefetched struct {
	rc    io.ReadCloser
	close func() error
	done  chan struct{} // closed when reading ahead has stopped

	mu   sync.Mutex
	buf  bytes.Buffer
	err  error // that ended rc
	stop bool
}

// Prefetch reads ahead in rc until it ends or passes limit bytes, wait is over
// or ctx is done. If rc ended, it is closed, which frees its connection.
func Prefetch(ctx context.Context, rc io.ReadCloser, limit int, wait time.Duration) *Prefetched {
	p := &Prefetched{rc: rc, close: sync.OnceValue(rc.Close), done: make(chan struct{})}
	go p.readAhead(limit) // a blocked Read cannot be left without losing the body

	timer := time.NewTimer(wait)
	defer timer.Stop()
	select {
	case <-p.done:
	case <-timer.C:
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stop = true
	return p
}

func (p *Prefetched) readAhead(limit int) {
	defer close(p.done)
	chunk := make([]byte, min(limit+1, 4<<10))
	for more := true; more; {
		n, err := p.rc.Read(chunk)
		p.mu.Lock()
		p.buf.Write(chunk[:n])
		p.err = err
		more = err == nil && !p.stop && p.buf.Len() <= limit
		p.mu.Unlock()
		if err != nil {
			_ = p.close() // Close returns the same result
		}
	}
}

// Rest returns what has been read ahead and not yet given out, which must not be changed.
// It reports whether the body ended there with io.EOF.
func (p *Prefetched) Rest() ([]byte, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.buf.Bytes(), p.err == io.EOF //nolint:errorlint // a Reader returns EOF itself
}

func (p *Prefetched) Read(b []byte) (int, error) {
	if n, err := p.readBuffered(b); n > 0 || err != nil {
		return n, err
	}
	<-p.done
	if n, err := p.readBuffered(b); n > 0 || err != nil {
		return n, err
	}
	return p.rc.Read(b)
}

func (p *Prefetched) readBuffered(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.buf.Len() > 0 {
		return p.buf.Read(b)
	}
	return 0, p.err
}

// Close closes the body underneath, once, and does not wait for reading ahead.
// If that is blocked in a Read, the Read is interrupted and the body is closed
// when it returns. A Read that nothing else can end gets its Close after closeGrace.
func (p *Prefetched) Close() error {
	select {
	case <-p.done:
		return p.close()
	default:
	}
	go func() {
		Interrupt(p.rc)
		select {
		case <-p.done:
		case <-time.After(closeGrace):
		}
		_ = p.close() // nobody is left to tell
	}()
	return nil
}

// InMemory reports whether the whole body of resp has been read ahead, or there is none.
func InMemory(resp *http.Response) bool {
	if held, ok := resp.Body.(*Prefetched); ok {
		_, whole := held.Rest()
		return whole
	}
	return resp.Body == http.NoBody
}
