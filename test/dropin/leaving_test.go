package dropin_test

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/testkit/replicas"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

// These tests use the base transport alone, so that no retry hides which connection it chose.

// closing counts the connections that the client has open.
type closing struct {
	net.Conn
	open   *atomic.Int32
	closed atomic.Bool
}

func (c *closing) Close() error {
	if !c.closed.Swap(true) {
		c.open.Add(-1)
	}
	return c.Conn.Close()
}

// countOpen must be called before s.base.
func (s *server) countOpen() *atomic.Int32 {
	open := new(atomic.Int32)
	s.plain.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := s.dial(ctx, network, addr)
		open.Add(1)
		return &closing{Conn: conn, open: open}, err
	}
	return open
}

// dialOwnTLS gives s.plain a TLS dialer of the user's, over its DialContext.
func (s *server) dialOwnTLS() {
	s.plain.DialTLSContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := s.plain.DialContext(ctx, network, addr)
		return tls.Client(conn, &tls.Config{RootCAs: s.plain.TLSClientConfig.RootCAs, ServerName: replicas.Name, NextProtos: []string{"h2"}}), err
	}
}

func TestGoodConnectionsAreKept(t *testing.T) {
	bubble(t, "while a slow host's first answer is awaited", func(t *testing.T) {
		s := serve(t, http1, after(time.Second, briefly))
		open, base := s.countOpen(), s.base()
		require.Zero(t, failures(base, http.MethodGet, s.url, 10, 50*time.Millisecond))
		assert.EqualValues(t, 10, open.Load())
	})
	bubble(t, "when one call times out while others are answered", func(t *testing.T) {
		s := serve(t, http2, briefly, hang, after(time.Second, briefly))
		base := s.base()
		get(t, base, s.url)
		assert.Equal(t, 1, failures(base, http.MethodGet, s.url, 10, 500*time.Millisecond))
		assert.EqualValues(t, 1, s.dialled.Load())
	})
	bubble(t, "when a stream is reset", func(t *testing.T) {
		s := serve(t, http2, drop)
		assert.Equal(t, 5, failures(s.base(), http.MethodGet, s.url, 5, time.Second))
		assert.EqualValues(t, 1, s.dialled.Load())
	})
	bubble(t, "when new ones are refused", func(t *testing.T) {
		s := serve(t, http1, briefly)
		base := s.base()
		get(t, base, s.url)
		s.refuse.Store(1000)
		failures(base, http.MethodGet, s.url, 5, time.Millisecond)
		assertAnswer(t, get(t, base, s.url), 200, "ok")
	})
	bubble(t, "when the dial takes longer than its caller has", func(t *testing.T) {
		s := serve(t, http1, briefly)
		s.plain.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if !stub.Sleep(ctx, 2500*time.Millisecond) {
				return nil, ctx.Err()
			}
			return s.dial(ctx, network, addr)
		}
		assert.Equal(t, 1, failures(s.base(), http.MethodGet, s.url, 3, 3*time.Second))
	})
	bubble(t, "when a 503 comes on one that other calls share", func(t *testing.T) {
		s := serveWith(t, http2, func(s *http.Server) { s.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: 3} },
			reply(503, ""), briefly, after(time.Second, briefly), after(time.Second, briefly), after(10*time.Millisecond, reply(503, "")), after(time.Second, briefly))
		base := s.base()
		failures(base, http.MethodGet, s.url, 2, time.Second)
		assert.Equal(t, 1, failures(base, http.MethodGet, s.url, 20, time.Millisecond))
	})
}

func TestFailureThatSaysNothingOfOtherConnectionsLeavesThemOpen(t *testing.T) {
	overtaken := func(t *testing.T, s *server, base http.RoundTripper) {
		s.play(hang, briefly)
		time.AfterFunc(time.Millisecond, func() { get(t, base, s.url) })
		stub.Get(canceledAfter(t, time.Second, dial.ErrSuperseded), base, s.url)
	}
	for name, row := range map[string]struct {
		fail func(*testing.T, *server, http.RoundTripper)
		lost int32 // of 4 connections
	}{
		"a 507":                                 {func(t *testing.T, s *server, base http.RoundTripper) { s.play(reply(507, "")); get(t, base, s.url) }, 0},
		"a malformed request":                   {func(t *testing.T, s *server, base http.RoundTripper) { get(t, base, s.url, "Bad Name", "x") }, 0},
		"an attempt that another has overtaken": {overtaken, 1},
		"a caller that leaves, for whatever cause": {func(t *testing.T, s *server, base http.RoundTripper) {
			s.play(hang)
			stub.Get(canceledAfter(t, time.Second, io.ErrUnexpectedEOF), base, s.url)
		}, 1},
	} {
		bubble(t, name, func(t *testing.T) {
			s := serve(t, http1, briefly)
			open, base := s.countOpen(), s.base()
			failures(base, http.MethodGet, s.url, 4, 0)
			row.fail(t, s, base)
			time.Sleep(time.Second)
			assert.Equal(t, 4-row.lost, open.Load())
		})
	}
}

func TestWhichConnectionsAreLeft(t *testing.T) {
	bubble(t, "only those that answered 503, over TLS too", func(t *testing.T) {
		s := serve(t, http2, reply(503, ""), briefly)
		open := s.countOpen()
		base := transport.NewBase(&http.Transport{DialContext: s.plain.DialContext, TLSClientConfig: &tls.Config{RootCAs: s.plain.TLSClientConfig.RootCAs}}, 8)
		require.Equal(t, 1, get(t, base, s.url).Resp.ProtoMajor)
		failures(base, http.MethodGet, s.url, 4, 0)
		s.play(reply(503, ""), reply(503, ""), briefly)
		for range 3 {
			get(t, base, s.url)
		}
		time.Sleep(time.Second)
		assert.EqualValues(t, 2, open.Load())
		assert.EqualValues(t, 1+4, s.dialled.Load())
	})
	bubble(t, "an HTTP/2 one after ResponseHeaderTimeout", func(t *testing.T) {
		s := serve(t, http2, briefly)
		s.plain.ResponseHeaderTimeout = time.Second
		base := s.base()
		get(t, base, s.url)
		s.eachLink(func(l *link) { l.silent.Store(true) })
		time.AfterFunc(time.Millisecond, func() { get(t, base, s.url) }) // so that it is not idle
		assert.Error(t, get(t, base, s.url).Err)
		assertAnswer(t, get(t, base, s.url), 200, "ok")
	})
	bubble(t, "all of HTTP/2 after one 503", func(t *testing.T) {
		s := serveWith(t, http2, func(s *http.Server) { s.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: 1} }, reply(503, ""), briefly)
		open, base := s.countOpen(), s.base()
		failures(base, http.MethodGet, s.url, 2, time.Second)
		failures(base, http.MethodGet, s.url, 3, time.Millisecond)
		require.EqualValues(t, 3, open.Load())
		s.play(reply(503, ""))
		get(t, base, s.url)
		time.Sleep(time.Second)
		assert.Zero(t, open.Load())
	})
	bubble(t, "a second bad one, however many calls failed on the first", func(t *testing.T) {
		s := serve(t, http2, briefly, after(time.Millisecond, reply(503, "")))
		base := s.base()
		get(t, base, s.url)
		failures(base, http.MethodGet, s.url, 20, 0)
		get(t, base, s.url)
		get(t, base, s.url)
		assert.EqualValues(t, 3, s.dialled.Load())
	})
	bubble(t, "an HTTP/2 one that a request suspects, once a second at most", func(t *testing.T) {
		s := serve(t, http2, briefly)
		base := s.base()
		get(t, base, s.url)
		assert.False(t, reused(dial.WithFresh(t.Context()), base, s.url))
		assert.True(t, reused(dial.WithFresh(t.Context()), base, s.url))
		time.Sleep(time.Second)
		assert.False(t, reused(dial.WithFresh(t.Context()), base, s.url))
	})
}

// reused makes a call, and reports whether it went on a connection that was there already.
func reused(ctx context.Context, rt http.RoundTripper, url string) (was bool) {
	stub.Get(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { was = info.Reused }}), rt, url)
	return was
}

func TestTimeoutClosesIdleConnectionsThoughOthersAnswer(t *testing.T) {
	bubble(t, "HTTP1", func(t *testing.T) {
		s := serve(t, http1, briefly)
		open, base := s.countOpen(), s.base()
		failures(base, http.MethodGet, s.url, 10, 0)
		s.play(hang, briefly)
		time.AfterFunc(time.Second, func() { assertAnswer(t, get(t, base, s.url), 200, "ok") })
		ctx, cancel := context.WithTimeoutCause(t.Context(), 2*time.Second, assert.AnError)
		defer cancel()
		assert.Error(t, stub.Get(ctx, base, s.url).Err)
		time.Sleep(time.Millisecond)
		assert.Zero(t, open.Load())
	})
}

func TestConnectionThatIsLeft(t *testing.T) {
	bubble(t, "closes once its calls have ended", func(t *testing.T) {
		s := serve(t, http2, briefly, after(time.Second, briefly), reply(503, ""))
		open, base := s.countOpen(), s.base()
		assert.Equal(t, 1, failures(base, http.MethodGet, s.url, 3, 100*time.Millisecond))
		time.Sleep(time.Second)
		assert.Zero(t, open.Load())
	})
	for name, ownTLS := range map[string]bool{"closes once a long body has ended": false, "closes so if a user's TLS dialer made it": true} {
		bubble(t, name, func(t *testing.T) {
			s := serve(t, http2, flushed(reply(503, "slow"), after(5*time.Second, write("ly"))))
			open := s.countOpen()
			if ownTLS {
				s.dialOwnTLS()
			}
			assertAnswer(t, get(t, s.base(), s.url), 503, "slowly")
			time.Sleep(time.Minute)
			assert.Zero(t, open.Load())
		})
	}
	bubble(t, "closes though it was still being dialled", func(t *testing.T) {
		s := serve(t, http2, briefly)
		open, connect := s.countOpen(), s.plain.DialContext
		s.plain.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			time.Sleep(2500 * time.Millisecond)
			return connect(ctx, network, addr)
		}
		base := s.base()
		go stub.Get(dial.WithFresh(t.Context()), base, s.url)
		time.Sleep(1500 * time.Millisecond)
		stub.Get(dial.WithFresh(t.Context()), base, s.url)
		time.Sleep(time.Minute)
		assert.EqualValues(t, 1, open.Load())
	})
	bubble(t, "still takes a body that cannot be sent again", func(t *testing.T) {
		s := serve(t, http1, reply(503, ""), briefly)
		base := s.base()
		get(t, base, s.url)
		failures(base, http.MethodGet, s.url, 2, 0)
		s.play(reply(503, ""), briefly)
		get(t, base, s.url)
		for _, got := range stub.Together(2, func(int) stub.Result {
			req := stub.Request(t.Context(), http.MethodPost, s.url, "order")
			req.Body, req.GetBody = io.NopCloser(struct{ io.Reader }{req.Body}), nil
			return stub.Do(base, req)
		}) {
			assertAnswer(t, got, 200, "ok")
		}
	})
	bubble(t, "counts against MaxConnsPerHost", func(t *testing.T) {
		s := serve(t, http1, briefly)
		s.plain.MaxConnsPerHost = 2
		open, base := s.countOpen(), s.base()
		get(t, base, s.url)
		s.play(after(time.Second, briefly), reply(503, ""), after(500*time.Millisecond, briefly))
		time.AfterFunc(100*time.Millisecond, func() { assert.EqualValues(t, 2, open.Load()) })
		failures(base, http.MethodGet, s.url, 4, 10*time.Millisecond)
	})
	bubble(t, "is not replaced by one that has died since", func(t *testing.T) {
		s := serve(t, http2, briefly)
		base := s.base()
		for range 2 {
			assertAnswer(t, stub.Get(dial.WithFresh(within(t, time.Second)), base, s.url), 200, "ok")
			s.eachLink(func(l *link) { l.silent.Store(true) })
			time.Sleep(time.Minute)
		}
	})
}
