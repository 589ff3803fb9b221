// Package stub gives tests a host in memory, which works in a synctest bubble.
package stub

import (
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Func is a function as an http.RoundTripper.
type Func func(*http.Request) (*http.Response, error)

// RoundTrip calls f.
func (f Func) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// Reply answers with status, content and header, given as pairs of name and value.
func Reply(status int, content string, header ...string) Func {
	return func(req *http.Request) (*http.Response, error) {
		resp := &http.Response{
			StatusCode: status, Header: Header(header...), Request: req,
			Body: io.NopCloser(strings.NewReader(content)), ContentLength: int64(len(content)),
		}
		if content == "" {
			resp.Body = http.NoBody
		}
		return resp, nil
	}
}

// Status answers with status and its text.
func Status(status int, header ...string) Func {
	return Reply(status, http.StatusText(status), header...)
}

// Stream answers 200 with a body of unknown length that write fills, on a
// goroutine of its own. The body ends when write returns, and fails when the
// request's context ends.
func Stream(write func(ctx context.Context, w io.Writer), header ...string) Func {
	return func(req *http.Request) (*http.Response, error) {
		ctx := req.Context()
		r, w := io.Pipe()
		stop := context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
		go func() {
			defer stop()
			write(ctx, w)
			w.CloseWithError(ctx.Err())
		}()
		return &http.Response{StatusCode: http.StatusOK, Header: Header(header...), Request: req, Body: r, ContentLength: -1}, nil
	}
}

// Fail fails with err.
func Fail(err error) Func { return func(*http.Request) (*http.Response, error) { return nil, err } }

// Reset fails as a connection that the host has reset.
func Reset() Func { return Fail(&net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}) }

// Hang waits for the request's context to end.
func Hang() Func {
	return func(req *http.Request) (*http.Response, error) {
		<-req.Context().Done()
		return nil, req.Context().Err()
	}
}

// After does as then once d has passed, unless the request's context ends first.
func After(d time.Duration, then Func) Func {
	return func(req *http.Request) (*http.Response, error) {
		if !Sleep(req.Context(), d) {
			return nil, req.Context().Err()
		}
		return then(req)
	}
}

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	if d <= 0 {
		return ctx.Err() == nil // as in stack.Call.Sleep
	}
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Header builds a header from pairs of name and value.
func Header(pairs ...string) http.Header {
	h := http.Header{}
	for pair := range slices.Chunk(pairs, 2) {
		h.Add(pair[0], pair[1])
	}
	return h
}

// Host plays a script, one step for each request, and repeats the last step.
// Like net/http, it reads and closes each request's body.
type Host struct {
	mu           sync.Mutex
	script       []Func
	seen         []Seen
	active, peak int
}

// Seen is a request that a Host received.
type Seen struct {
	*http.Request
	At      time.Time
	Content string
}

// NewHost returns a Host that plays script.
func NewHost(script ...Func) *Host { return &Host{script: script} }

// Play replaces the script.
func (h *Host) Play(script ...Func) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.script = script
}

// RoundTrip plays the next step.
func (h *Host) RoundTrip(req *http.Request) (*http.Response, error) {
	seen := Seen{Request: req, At: time.Now()}
	if req.Body != nil {
		content, err := io.ReadAll(req.Body)
		req.Body.Close()
		if err != nil {
			return nil, err
		}
		seen.Content = string(content)
	}
	step := h.begin(seen)
	defer h.end()
	return step(req)
}

func (h *Host) begin(seen Seen) Func {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.seen = append(h.seen, seen)
	h.active++
	h.peak = max(h.peak, h.active)
	step := h.script[0]
	if len(h.script) > 1 {
		h.script = h.script[1:]
	}
	return step
}

func (h *Host) end() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.active--
}

// Seen returns the requests received so far.
func (h *Host) Seen() []Seen {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clip(h.seen)
}

// Count returns the number of requests received so far.
func (h *Host) Count() int { return len(h.Seen()) }

// Peak returns the most requests that have awaited their headers at once.
func (h *Host) Peak() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.peak
}
