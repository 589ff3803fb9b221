package property_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// callHeader carries a call's index. The stale cache ignores it, so calls can share an answer.
const callHeader = "X-Request-Id"

var errPlanned = errors.New("a planned panic")

// world is the hosts of a plan. It behaves as net/http does, and keeps the books.
type world struct {
	plan plan

	mu       sync.Mutex
	sent     map[string][]time.Time // by host
	waiting  map[string]int         // requests that await their headers, by host
	peak     int
	attempts map[int]int      // by call
	received map[int][]string // the key and content of each delivery, by call
	taken    map[int]int      // the deliveries that the host did not decline, by call
	versions map[string]int   // writes applied, by URL
	wrote    map[int]int      // the version that a call's write made
	bodies   []*trackedBody
}

func newWorld(p plan) *world {
	return &world{
		plan: p, sent: map[string][]time.Time{}, waiting: map[string]int{}, attempts: map[int]int{},
		received: map[int][]string{}, taken: map[int]int{}, versions: map[string]int{}, wrote: map[int]int{},
	}
}

func (w *world) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// RoundTrip answers a request that is not in the plan as a healthy host would.
func (w *world) RoundTrip(req *http.Request) (*http.Response, error) {
	host, ctx := req.Host, req.Context() // the URL may be an endpoint's
	w.locked(func() {
		w.sent[host] = append(w.sent[host], time.Now())
		w.waiting[host]++
		w.peak = max(w.peak, w.waiting[host])
	})
	defer w.locked(func() { w.waiting[host]-- })

	id, err := strconv.Atoi(req.Header.Get(callHeader))
	if err != nil {
		return stub.After(5*ms, stub.Status(http.StatusOK))(req)
	}
	var s step
	w.locked(func() {
		steps := w.plan.Calls[id].Steps
		s = steps[min(w.attempts[id], len(steps)-1)]
		w.attempts[id]++
	})
	if req.Body != nil {
		defer req.Body.Close()
	}
	if err := connect(ctx, s); err != nil {
		return nil, err
	}
	version, err := w.receive(id, s, req)
	switch {
	case err != nil:
		return nil, err
	case !stub.Sleep(ctx, s.Delay):
		return nil, context.Cause(ctx)
	case s.Result == "reset":
		return stub.Reset()(req)
	case s.Result == "panic":
		panic(errPlanned)
	}
	return w.respond(id, s, req, version), nil
}

func connect(ctx context.Context, s step) error {
	trace := httptrace.ContextClientTrace(ctx)
	if trace != nil {
		trace.GetConn("")
	}
	switch {
	case ctx.Err() != nil, s.Result == "refused" && !stub.Sleep(ctx, s.Delay):
		return context.Cause(ctx)
	case s.Result == "refused":
		return &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	case trace != nil:
		trace.GotConn(httptrace.GotConnInfo{})
	}
	return nil
}

// receive takes delivery of req, applies it if it is a write, and returns the version of its URL.
func (w *world) receive(id int, s step, req *http.Request) (version int, err error) {
	var text []byte
	if req.Body != nil {
		if text, err = io.ReadAll(req.Body); err != nil {
			return 0, err
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.received[id] = append(w.received[id], req.Header.Get("Idempotency-Key")+string(text))
	if s.Result != "503" && s.Result != "429" {
		w.taken[id]++
	}
	c := w.plan.Calls[id]
	if c.Kind != "GET" && c.Kind != "safe POST" && s.Result[0] != '4' {
		w.versions[c.url()]++
		w.wrote[id] = w.versions[c.url()]
	}
	return w.versions[c.url()], nil
}

func (w *world) respond(id int, s step, req *http.Request, version int) *http.Response {
	resp := &http.Response{StatusCode: http.StatusOK, Request: req, Body: http.NoBody, Header: stub.Header(
		"For", req.Header.Get("Authorization")+"https://"+req.Host+req.URL.RequestURI(), "Call", strconv.Itoa(id),
		"Version", strconv.Itoa(version), "Body", s.Body,
	)}
	if status, err := strconv.Atoi(s.Result); err == nil {
		resp.StatusCode = status
	}
	switch s.Result {
	case "429":
		resp.Header.Set("Retry-After", "1")
	case "last of quota":
		resp.Header.Set("RateLimit", `"all";r=0;t=2`)
	}
	if s.Body != "empty" {
		text := answerTo(id)
		b := w.track(req.Context(), fmt.Sprintf("a response to call %d", id), text)
		b.manner, resp.Body, resp.ContentLength = s.Body, b, int64(len(text))
		if s.Body == "slow" {
			resp.ContentLength = -1
		}
	}
	return resp
}

func answerTo(id int) string { return fmt.Sprintf(`{"answer to call": %d}`, id) }

func (w *world) track(ctx context.Context, name, text string) *trackedBody {
	b := &trackedBody{name: name, rest: strings.NewReader(text)}
	b.ctx, b.cancel = context.WithCancel(ctx)
	w.locked(func() { w.bodies = append(w.bodies, b) })
	return b
}

// trackedBody counts its Close calls. It fails once it is closed or its request has ended.
type trackedBody struct {
	name, manner string
	ctx          context.Context
	cancel       context.CancelFunc
	rest         *strings.Reader
	closes       atomic.Int32
}

func (b *trackedBody) Read(p []byte) (int, error) {
	if begun := int64(b.rest.Len()) < b.rest.Size(); begun {
		switch b.manner {
		case "cut":
			return 0, io.ErrUnexpectedEOF
		case "slow":
			stub.Sleep(b.ctx, 3*time.Second)
		case "stalled":
			stub.Sleep(b.ctx, time.Hour)
		}
	}
	if err := b.ctx.Err(); err != nil {
		return 0, err
	}
	return b.rest.Read(p[:min(len(p), 8)])
}

func (b *trackedBody) Close() error {
	b.closes.Add(1)
	b.cancel()
	return nil
}
