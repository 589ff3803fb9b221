package dropin_test

import (
	"context"
	"io"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

type policy = resilienthttp.Policy

// bubble runs a subtest in virtual time.
func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// tuned returns the full stack over next, with edit as its policy.
func tuned(next http.RoundTripper, edit func(*policy), opts ...resilienthttp.Option) *resilienthttp.Transport {
	return resilienthttp.New(next, append(opts, resilienthttp.WithDefault(edit))...)
}

// throughClient sends by way of c, so that its timeout, jar and errors apply.
func throughClient(c *http.Client) http.RoundTripper { return stub.Func(c.Do) }

// within returns a context whose deadline is d away.
func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// canceledAfter returns a context that is cancelled with cause once d has passed.
func canceledAfter(t *testing.T, d time.Duration, cause error) context.Context {
	ctx, cancel := context.WithCancelCause(t.Context())
	time.AfterFunc(d, func() { cancel(cause) })
	return ctx
}

// call sends a request with a replayable body, and reads the answer.
func call(t *testing.T, rt http.RoundTripper, method, url, content string, header ...string) stub.Result {
	return stub.Do(rt, stub.Request(t.Context(), method, url, content, header...))
}

func get(t *testing.T, rt http.RoundTripper, url string, header ...string) stub.Result {
	return stub.Get(t.Context(), rt, url, header...)
}

// open sends a GET, and leaves the body of its response to the caller.
func open(t *testing.T, rt http.RoundTripper, url string) *http.Response {
	t.Helper()
	resp, err := rt.RoundTrip(stub.Request(t.Context(), http.MethodGet, url, ""))
	require.NoError(t, err)
	return resp
}

// oneShot returns a request whose body is of unknown length and cannot be replayed.
func oneShot(t *testing.T, method, url string, body io.Reader, header ...string) *http.Request {
	req := stub.Request(t.Context(), method, url, "", header...)
	rc, ok := body.(io.ReadCloser)
	if !ok {
		rc = io.NopCloser(body)
	}
	req.Body, req.GetBody = rc, nil
	return req
}

func assertAnswer(t *testing.T, got stub.Result, status int, content string) {
	t.Helper()
	if assert.NoError(t, got.Err) {
		assert.Equal(t, status, got.Status)
		assert.Equal(t, content, got.Content)
	}
}

// stateOf returns the state of the only host that rt has called.
func stateOf(t *testing.T, rt *resilienthttp.Transport) resilienthttp.HostState {
	t.Helper()
	hosts := rt.Hosts()
	require.Len(t, hosts, 1)
	return hosts[0]
}

// assertNeverOpened checks the events, since a breaker may have closed again.
func assertNeverOpened(t *testing.T, events *stub.Events) {
	t.Helper()
	assert.NotEmpty(t, events.Of(transport.KindCall))
	assert.Empty(t, events.Of(transport.KindBreaker), "the breaker changed state")
}

// countedBody counts the calls to Close.
type countedBody struct {
	io.Reader
	closes atomic.Int32
}

func counted(content string) *countedBody { return &countedBody{Reader: strings.NewReader(content)} }

func (b *countedBody) Close() error {
	b.closes.Add(1)
	return nil
}

// readerFunc is a function as an io.Reader.
type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// trickle yields n bytes, each after a pause.
func trickle(n int, pause time.Duration) io.Reader {
	return io.LimitReader(readerFunc(func(p []byte) (int, error) {
		time.Sleep(pause)
		return copy(p, "x"), nil
	}), int64(n))
}

func liveHeap() int64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func hedging(p *policy) { p.Retry.Hedge.Enabled, p.Retry.Hedge.Delay = true, time.Second }

// earnHedge makes as many quick calls to s as pay for one hedge.
func earnHedge(t *testing.T, s *server, rt http.RoundTripper) {
	s.play(reply(200, "ok"))
	for range 20 {
		get(t, rt, s.url)
	}
}
