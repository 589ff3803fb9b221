package bodies

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/memnet"
	"github.com/resilienthttp/resilienthttp/internal/testkit/program"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

// oneShot is a body without GetBody, which cannot be read once it is closed.
type oneShot struct {
	rest   io.Reader
	closes atomic.Int32
}

func (b *oneShot) Read(p []byte) (int, error) {
	if b.closes.Load() > 0 {
		return 0, http.ErrBodyReadAfterClose
	}
	return b.rest.Read(p)
}

func (b *oneShot) Close() error {
	b.closes.Add(1)
	return nil
}

func echo(w http.ResponseWriter, r *http.Request) {
	content, _ := io.ReadAll(r.Body)
	_, _ = w.Write(content)
}

// A dialFault may delay or fail the n-th dial, counted from 1.
type dialFault func(ctx context.Context, n int32) error

func refusing(dials int32) dialFault {
	return func(_ context.Context, n int32) error {
		if n > dials {
			return nil
		}
		return &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	}
}

// firstDialTakes delays the first dial, and fails it if it is called off.
func firstDialTakes(d time.Duration) dialFault {
	return func(ctx context.Context, n int32) error {
		if n == 1 && !stub.Sleep(ctx, d) {
			return ctx.Err()
		}
		return nil
	}
}

// below runs f on each attempt before it is sent.
func below(f func(*http.Request)) func(*policy) {
	return func(p *policy) {
		p.WrapAttempt = func(next http.RoundTripper) http.RoundTripper {
			return stub.Func(func(req *http.Request) (*http.Response, error) {
				req = req.Clone(req.Context())
				f(req)
				return next.RoundTrip(req)
			})
		}
	}
}

func panicsAt(attempt int) func(*policy) {
	return func(p *policy) {
		left := attempt
		below(func(*http.Request) {
			if left--; left == 0 {
				panic("in a wrapper")
			}
		})(p)
	}
}

func TestABodyThatNobodyHasReadIsSentAgainAndClosedOnce(t *testing.T) {
	patient := func(p *policy) { p.Patience = time.Minute }
	signer := below(func(req *http.Request) {
		content, _ := io.ReadAll(req.Body)
		req.Body = struct {
			io.Reader
			io.Closer
		}{strings.NewReader(string(content)), req.Body}
	})
	for name, c := range map[string]struct {
		dial     dialFault
		edit     func(*policy)
		request  changes
		answered bool
		panics   bool
		took     time.Duration // if set
		withheld transport.Reason
	}{
		"a healthy call":             {dial: refusing(0), answered: true},
		"two refused dials":          {dial: refusing(2), answered: true},
		"a read with a body":         {dial: refusing(2), request: changes{method("QUERY")}, answered: true},
		"with timeouts off":          {dial: refusing(2), edit: func(p *policy) { p.Timeout.Disabled = true }, answered: true},
		"a dial that hangs":          {dial: firstDialTakes(20 * time.Second), answered: true, took: 3 * time.Second},
		"a dial that we cut":         {dial: firstDialTakes(20 * time.Second), edit: func(p *policy) { p.Timeout.Attempt = time.Second }, answered: true},
		"an outage, with patience":   {dial: refusing(8), edit: patient, answered: true},
		"a slow dial under a signer": {dial: firstDialTakes(5 * time.Second), edit: signer, answered: true, took: 5 * time.Second},

		"every dial is refused": {dial: refusing(99), withheld: transport.ReasonAttempts},
		"with retries off":      {dial: refusing(1), edit: func(p *policy) { p.Retry.Disabled = true }},
		"the patience ends":     {dial: refusing(1e6), edit: patient},
		"a rate limit refuses the retry": {dial: refusing(1), request: changes{within(time.Second)}, withheld: transport.ReasonRateLimited,
			edit: func(p *policy) { p.Limiter.Rate, p.Limiter.Burst = 0.01, 1 }},
		"cancelled in the dial":    {dial: firstDialTakes(20 * time.Second), request: changes{canceledAfter(time.Second)}},
		"cancelled in the backoff": {dial: refusing(1), request: changes{canceledAfter(time.Nanosecond)}},
		"a wrapper has read a byte": {dial: refusing(1), withheld: transport.ReasonBody,
			edit: below(func(req *http.Request) { _, _ = req.Body.Read(make([]byte, 1)) })},
		"a wrapper has closed it": {dial: refusing(1), withheld: transport.ReasonBody,
			edit: below(func(req *http.Request) { req.Body.Close() })},
		"a panic in the first attempt": {dial: refusing(1), edit: panicsAt(1), panics: true},
		"a panic in the retry":         {dial: refusing(1), edit: panicsAt(2), panics: true},
	} {
		for _, protocol := range memnet.Protocols {
			inBubble(t, name+", "+protocol.Name, func(t *testing.T) {
				var dials, arrived atomic.Int32
				network := memnet.Start(t, func(w http.ResponseWriter, r *http.Request) {
					arrived.Add(1)
					echo(w, r)
				})
				base := network.Transport(protocol)
				base.DialContext = func(ctx context.Context, kind, addr string) (net.Conn, error) {
					if err := c.dial(ctx, dials.Add(1)); err != nil {
						return nil, err
					}
					return network.Dial(ctx, kind, addr)
				}
				if c.edit == nil {
					c.edit = func(*policy) {}
				}
				rt, events := client(transport.NewBase(base, 2), c.edit)
				body := &oneShot{rest: strings.NewReader(text)}
				req := request(t, append(changes{sending(body), method("POST")}, c.request...)...)
				req.URL, _ = url.Parse(protocol.URL("orders"))
				req.Host = ""

				var got stub.Result
				if c.panics {
					assert.Panics(t, func() { stub.Do(rt, req) })
				} else if got = stub.Do(rt, req); c.answered {
					require.NoError(t, got.Err)
					assert.Equal(t, text, got.Content)
				} else {
					assert.Error(t, got.Err)
				}
				time.Sleep(time.Minute)
				rt.CloseIdleConnections()

				assert.EqualValues(t, 1, body.closes.Load())
				assert.Equal(t, map[bool]int32{true: 1}[c.answered], arrived.Load())
				assert.InDelta(t, cmp.Or(c.took, got.Took), got.Took, float64(time.Second))
				if c.withheld != "" {
					assert.Equal(t, []transport.Reason{c.withheld}, events.Reasons(transport.KindRetryWithheld))
				}
			})
		}
	}
}

// dialling is a transport that looks for a connection, and then does as then.
func dialling(then stub.Func) stub.Func {
	return func(req *http.Request) (*http.Response, error) {
		httptrace.ContextClientTrace(req.Context()).GetConn("")
		return then(req)
	}
}

func TestAFailedAttemptCannotTouchTheBodyThatItsRetryHas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var first io.ReadCloser
		host := stub.NewHost(plain)
		rt, _ := client(dialling(func(req *http.Request) (*http.Response, error) {
			if first == nil {
				first = req.Body
				return nil, refusing(1)(req.Context(), 1)
			}
			_, err := first.Read(make([]byte, 1))
			assert.ErrorIs(t, err, http.ErrBodyReadAfterClose)
			first.Close()
			content, err := io.ReadAll(req.Body)
			assert.NoError(t, err)
			assert.Equal(t, text, string(content))
			return host.RoundTrip(req) // which closes the body, and never reports a connection
		}))
		body := &oneShot{rest: strings.NewReader(text)}
		assert.Equal(t, 200, stub.Do(rt, request(t, sending(body))).Status)
		assert.EqualValues(t, 1, body.closes.Load())
	})
}

func TestAnUnreadBodyIsNotSentAgainOnceItsRequestHasAConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		body := &oneShot{rest: strings.NewReader(text)}
		rt, events := client(dialling(func(req *http.Request) (*http.Response, error) {
			httptrace.ContextClientTrace(req.Context()).GotConn(httptrace.GotConnInfo{})
			req.Body.Close()
			assert.EqualValues(t, 1, body.closes.Load(), "the Close is not held back")
			return stub.Reset()(req)
		}))
		assert.Error(t, stub.Do(rt, request(t, sending(body))).Err)
		assert.Equal(t, []transport.Reason{transport.ReasonBody}, events.Reasons(transport.KindRetryWithheld))
		assert.EqualValues(t, 1, body.closes.Load())
	})
}

func TestAReverseProxyFailsOverAPostWhoseDialIsRefused(t *testing.T) {
	replica := httptest.NewServer(http.HandlerFunc(echo))
	defer replica.Close()
	rt, events := client(nil, func(p *policy) { p.Balance.Endpoints = []string{"http://" + program.FreeAddr(t), replica.URL} })
	defer rt.CloseIdleConnections()
	gateway := httptest.NewServer(&httputil.ReverseProxy{
		Transport: rt,
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: "orders"}) },
	})
	defer gateway.Close()
	for range 6 {
		got := stub.Do(gateway.Client().Transport, stub.Request(t.Context(), "POST", gateway.URL, large))
		require.Equal(t, 200, got.Status)
		assert.Len(t, got.Content, len(large), "the replica got the whole body")
	}
	assert.Contains(t, events.Reasons(transport.KindRetry), transport.ReasonConnection)
}
