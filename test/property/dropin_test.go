package property_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

func TestServerAndCallerSeeTheSameAsWithAPlainTransport(t *testing.T) {
	for _, proto := range []string{"HTTP1", "HTTP2"} {
		t.Run(proto, func(t *testing.T) {
			s := newMirror(t, proto == "HTTP2")
			plain := s.Client().Transport.(*http.Transport)
			base := transport.NewBase(plain, 8)
			t.Cleanup((&http.Client{Transport: base}).CloseIdleConnections)

			checkEachMode(t, func(t *rapid.T, mode resilienthttp.Option) {
				e := drawExchange(t)
				url, received := s.expect(e)
				want := observe(t, plain, e, url)
				wantReceived := received()

				rt, repeated := readyToHedge(base, url, mode)
				got := observe(t, rt, e, url)
				gotReceived := received()

				assert.Equal(t, want, got, "what the caller saw")
				if !repeated.Load() {
					assert.Equal(t, wantReceived, gotReceived, "what the server saw")
					return
				}
				assert.True(t, e.mayBeRepeated(), "it was sent again")
				assert.Subset(t, wantReceived, gotReceived, "each repeat is a true copy")
				assert.Subset(t, gotReceived, wantReceived)
			})
		})
	}
}

func (e exchange) mayBeRepeated() bool {
	switch e.Method {
	case http.MethodPost, http.MethodPatch, "PURGE", "report":
		return e.Header.Get("Idempotency-Key") != "" || e.Redirect == http.StatusFound // which makes it a GET
	}
	return true
}

// readyToHedge returns a new client that has earned a few hedges, and sends them
// at once if hedging is on. It tells whether it has retried or hedged.
func readyToHedge(base http.RoundTripper, url string, mode resilienthttp.Option) (_ http.RoundTripper, repeated *atomic.Bool) {
	var next http.RoundTripper = stub.Status(http.StatusNoContent)
	repeated = new(atomic.Bool)
	rt := resilienthttp.New(stub.Func(func(req *http.Request) (*http.Response, error) { return next.RoundTrip(req) }), mode,
		resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
			p.Retry.Hedge.Delay, p.Retry.MaxDelay = time.Microsecond, time.Millisecond
		}),
		resilienthttp.WithObserver(transport.ObserverFunc(func(e transport.Event) {
			if e.Kind == transport.KindRetry || e.Kind == transport.KindHedge {
				repeated.Store(true)
			}
		})))
	for range 60 {
		stub.Get(context.Background(), rt, url)
	}
	next = base
	repeated.Store(false)
	return rt, repeated
}

// view is all that one side can tell of a message.
type view struct {
	Line, Host, Body, Err string
	Header, Trailer       http.Header
	Length                int64
	Encoding              []string
	Close, Unzipped, TLS  bool
}

func digest(body io.Reader) (string, error) {
	h := sha256.New()
	n, err := io.Copy(h, body)
	return fmt.Sprintf("%d bytes, %x", n, h.Sum(nil)), err
}

// observe makes the exchange through rt, and returns the caller's view of it.
func observe(t *rapid.T, rt http.RoundTripper, e exchange, url string) view {
	req := e.request(t.Context(), url)
	before := req.Clone(req.Context())
	resp, err := (&http.Client{Transport: rt}).Do(req)
	if err != nil {
		return view{Err: err.Error()}
	}
	defer resp.Body.Close()
	body, err := digest(resp.Body)

	require.Equal(t, before.Header, req.Header, "the request belongs to the caller")
	require.Equal(t, before.URL, req.URL)
	require.NoError(t, resp.Request.Context().Err())
	return view{
		Line: fmt.Sprint(resp.Proto, resp.Status, resp.Request.Method, resp.Request.URL), Body: body, Err: fmt.Sprint(err),
		Header: resp.Header, Trailer: resp.Trailer, Length: resp.ContentLength, Encoding: resp.TransferEncoding,
		Close: resp.Close, Unzipped: resp.Uncompressed, TLS: resp.TLS != nil,
	}
}

// mirror is a server that answers as it is told to, and keeps its view of each request.
type mirror struct {
	*httptest.Server

	mu       sync.Mutex
	count    int
	prefix   string
	exchange exchange
	received []view
}

func newMirror(t *testing.T, http2 bool) *mirror {
	m := new(mirror)
	m.Server = httptest.NewUnstartedServer(m)
	m.Config.ErrorLog = log.New(io.Discard, "", 0) // a hedge's loser hangs up
	if m.EnableHTTP2 = http2; http2 {
		m.StartTLS()
	} else {
		m.Start()
	}
	t.Cleanup(m.Close)
	return m
}

// expect gives e a URL of its own, so that a straggler from an earlier case is
// not taken for it. Each call of received returns what has come since the last.
func (m *mirror) expect(e exchange) (url string, received func() []view) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.count++
	m.prefix, m.exchange, m.received = fmt.Sprintf("/case-%d-", m.count), e, nil
	return m.URL + m.prefix, func() []view {
		m.mu.Lock()
		defer m.mu.Unlock()
		defer func() { m.received = nil }()
		return slices.Clone(m.received)
	}
}

func (m *mirror) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := digest(r.Body)
	m.mu.Lock()
	e, current := m.exchange, err == nil && strings.HasPrefix(r.URL.Path, m.prefix)
	if current {
		m.received = append(m.received, view{
			Line: fmt.Sprint(r.Proto, r.Method, r.RequestURI), Host: r.Host, Body: body,
			Header: r.Header, Trailer: r.Trailer, Length: r.ContentLength, Encoding: r.TransferEncoding, Close: r.Close,
		})
	}
	m.mu.Unlock()
	if current {
		e.answer(w, r)
	}
}
