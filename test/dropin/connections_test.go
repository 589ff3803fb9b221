package dropin_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	h2 "golang.org/x/net/http2"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/replicas"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

var briefly = after(10*time.Millisecond, reply(200, "ok"))

// failures makes n calls, one every gap, each with 2 s to answer. It counts those that got no 200.
func failures(rt http.RoundTripper, method, url string, n int, gap time.Duration) (failed int) {
	for _, got := range stub.Paced(n, gap, func(int) stub.Result {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		return stub.Do(rt, stub.Request(ctx, method, url, map[string]string{http.MethodPost: "order"}[method]))
	}) {
		if got.Status != http.StatusOK {
			failed++
		}
	}
	return failed
}

func TestIdleConnectionsThatDieInSilenceGoTogether(t *testing.T) {
	const beforeATimeout = 41 // the calls that begin before the first of them has timed out
	for name, row := range short.Rows(map[string]struct {
		method  string
		attempt time.Duration
		lost    int
	}{
		"reads":                         {http.MethodGet, 0, beforeATimeout},
		"writes":                        {http.MethodPost, 0, beforeATimeout},
		"reads with an attempt timeout": {http.MethodGet, time.Second, 0},
	}, "writes") {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, p protocol) {
				s := serve(t, p, briefly)
				rt := tuned(s.base(), func(p *policy) { p.Timeout.Attempt = row.attempt })
				require.Zero(t, failures(rt, row.method, s.url, 90, 0))
				s.eachLink(func(l *link) { l.silent.Store(true) })
				assert.LessOrEqual(t, failures(rt, row.method, s.url, 200, 50*time.Millisecond), row.lost)
			})
		})
	}
}

// byConnection starts a server that hands each request to the handler for its connection's number.
func byConnection(t *testing.T, p protocol, handler func(n int32) http.HandlerFunc) *server {
	type key struct{}
	var conns atomic.Int32
	return serveWith(t, p, func(s *http.Server) {
		s.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
			return context.WithValue(ctx, key{}, conns.Add(1))
		}
	}, func(w http.ResponseWriter, r *http.Request) { handler(r.Context().Value(key{}).(int32))(w, r) })
}

func TestIdleConnectionsThatAreResetGoTogether(t *testing.T) {
	bubble(t, "keyless POSTs", func(t *testing.T) {
		var forgotten atomic.Int32
		s := byConnection(t, http1, func(n int32) http.HandlerFunc {
			return map[bool]http.HandlerFunc{true: drop, false: briefly}[n <= forgotten.Load()]
		})
		rt := s.ours()
		require.Zero(t, failures(rt, http.MethodGet, s.url, 50, 0))
		forgotten.Store(s.dialled.Load())
		assert.Equal(t, 1, failures(rt, http.MethodPost, s.url, 60, 50*time.Millisecond))
	})
}

func TestConnectionToABadPodIsLeft(t *testing.T) {
	pods := func(n int32) http.HandlerFunc {
		return map[bool]http.HandlerFunc{true: reply(503, "down"), false: briefly}[n%3 == 1]
	}
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s := byConnection(t, p, pods)
		assert.Zero(t, failures(s.ours(), http.MethodGet, s.url, 20, 50*time.Millisecond))
		assert.Equal(t, 21, s.count())
	})
	bubble(t, "one of many, and without resending a write", func(t *testing.T) {
		short.Skip(t, "makes 2,000 calls over net/http")
		s := byConnection(t, http1, pods)
		rt := tuned(s.base(), func(p *policy) { p.Breaker.Disabled = true })
		failures(rt, http.MethodPost, s.url, 1500, time.Millisecond)
		assert.Zero(t, failures(rt, http.MethodPost, s.url, 500, 2*time.Millisecond))
		assert.Equal(t, 2000, s.count())
	})
}

func TestSheddingHostGetsNoStormOfHandshakes(t *testing.T) {
	for name, c := range short.Rows(map[string]struct {
		refusal http.HandlerFunc
		most    int32 // in 3 s, beside the 5 that the load needs
	}{"a plain 503": {reply(503, "busy"), 45}, "with Retry-After": {reply(503, "busy", "Retry-After", "60"), 0}}, "a plain 503") {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, p protocol) {
				var requests atomic.Int32
				s := byConnection(t, p, func(int32) http.HandlerFunc {
					return map[bool]http.HandlerFunc{true: c.refusal, false: briefly}[requests.Add(1)%3 == 0]
				})
				failures(tuned(s.base(), func(p *policy) { p.Retry.Disabled, p.Bulkhead.Disabled = true, true }), http.MethodGet, s.url, 1000, 3*time.Millisecond)
				assert.LessOrEqual(t, s.dialled.Load(), 5+c.most)
			})
		})
	}
}

// doorman lets a server take only so many connections. The rest are connected, but unread.
type doorman struct {
	net.Conn
	enter, leave func()
}

func (d doorman) Read(p []byte) (int, error) { d.enter(); return d.Conn.Read(p) }
func (d doorman) Close() error               { d.leave(); return d.Conn.Close() }

func TestIdleConnectionsMakeWayAtAServersDoor(t *testing.T) {
	takeTwenty := func(s *server) {
		places := make(chan struct{}, 20)
		s.plain.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := s.dial(ctx, network, addr)
			return doorman{conn, sync.OnceFunc(func() { places <- struct{}{} }), sync.OnceFunc(func() { <-places })}, err
		}
	}
	bubble(t, "20 at most", func(t *testing.T) {
		s := serve(t, http1, briefly)
		takeTwenty(s)
		rt, start := s.ours(), time.Now()
		assert.Zero(t, failures(rt, http.MethodPost, s.url, 60, 0))
		assert.Less(t, time.Since(start), 200*time.Millisecond)
	})
	bubble(t, "after a burst whose connections are gone", func(t *testing.T) {
		s := serve(t, http1, briefly)
		takeTwenty(s)
		dial, down := s.plain.DialContext, time.Now().Add(time.Second)
		s.plain.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if time.Now().Before(down) {
				time.Sleep(time.Millisecond)
				return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
			}
			return dial(ctx, network, addr)
		}
		base := s.base()
		require.Equal(t, 60, failures(base, http.MethodPost, s.url, 60, 0))
		time.Sleep(time.Minute)
		start := time.Now()
		assert.Zero(t, failures(base, http.MethodPost, s.url, 60, time.Microsecond))
		assert.Less(t, time.Since(start), 200*time.Millisecond)
	})
	bubble(t, "but those that net/http would keep stay", func(t *testing.T) {
		s := serve(t, http1, append(slices.Repeat([]http.HandlerFunc{briefly}, 9), hang)...)
		open, base := s.countOpen(), s.base()
		go stub.Paced(10, time.Microsecond, func(int) stub.Result {
			return get(t, base, s.url)
		})
		time.Sleep(time.Minute)
		assert.EqualValues(t, 1+http.DefaultMaxIdleConnsPerHost, open.Load())
		assert.Equal(t, 10, s.count(), "closing sends nothing")
	})
	bubble(t, "but not for a long poll", func(t *testing.T) {
		s := serve(t, http1, hang, briefly)
		rt := s.ours()
		go stub.GetWithin(time.Minute, rt, s.url+"?wait=1m")
		time.Sleep(time.Millisecond)
		assert.Zero(t, failures(rt, http.MethodGet, s.url, 100, 100*time.Millisecond))
		assert.EqualValues(t, 2, s.dialled.Load())
	})
}

// counting counts the writes to a connection.
type counting struct {
	net.Conn
	writes *atomic.Int32
}

func (c counting) Write(p []byte) (int, error) { c.writes.Add(1); return c.Conn.Write(p) }

func TestSlowAnswerDrawsNoPings(t *testing.T) {
	bubble(t, "HTTP2", func(t *testing.T) {
		var writes atomic.Int32
		s := serve(t, http2, func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Second)
			before := writes.Load()
			time.Sleep(10 * time.Minute)
			assert.Equal(t, before, writes.Load(), "a server may hang up on pings")
			reply(200, "done")(w, r)
		})
		s.plain.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := s.dial(ctx, network, addr)
			return counting{conn, &writes}, err
		}
		assertAnswer(t, call(t, s.ours(), http.MethodPost, s.url, "job"), 200, "done")
	})
}

func TestSettingsOfTheClonedTransportHold(t *testing.T) {
	bubble(t, "MaxConnsPerHost", func(t *testing.T) {
		s := serve(t, http1)
		s.plain.MaxConnsPerHost = 1
		rt := tuned(s.base(), hedging)
		earnHedge(t, s, rt)
		s.play(after(3*time.Second, briefly), briefly)
		stub.Together(3, func(i int) stub.Result {
			if i == 0 {
				return get(t, rt, s.url) // which is hedged
			}
			time.Sleep(time.Millisecond)
			return call(t, rt, http.MethodPost, s.url, string(make([]byte, i*50_000)))
		})
		assert.EqualValues(t, 1, s.dialled.Load())
	})
	t.Run("RegisterProtocol", func(t *testing.T) {
		plain := new(http.Transport)
		plain.RegisterProtocol("file", http.NewFileTransportFS(fstest.MapFS{"a": {Data: []byte("text")}}))
		replaceDefaultTransport(t, plain)
		assertAnswer(t, get(t, resilienthttp.New(nil), "file:///a"), 200, "text")
	})
	for name, edit := range map[string]func(*testing.T, *server){
		"x/net/http2":    func(t *testing.T, s *server) { require.NoError(t, h2.ConfigureTransport(s.plain)) }, //nolint:staticcheck // users still do it
		"DialTLSContext": func(_ *testing.T, s *server) { s.dialOwnTLS() },
	} {
		bubble(t, name+" leaves a dead connection", func(t *testing.T) {
			s := serve(t, http2, briefly)
			edit(t, s)
			rt := s.ours()
			require.Equal(t, 2, get(t, rt, s.url).Resp.ProtoMajor)
			s.eachLink(func(l *link) { l.silent.Store(true) })
			assert.Equal(t, 1, failures(rt, http.MethodPost, s.url, 5, 3*time.Second))
		})
	}
	bubble(t, "DialTLSContext has a connect limit", func(t *testing.T) {
		silent := &http.Transport{DialTLSContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}}
		assert.ErrorContains(t, get(t, tuned(transport.NewBase(silent, 1), func(p *policy) { p.Timeout.Connect = time.Second }), stub.URL).Err, "after 1s; raise Timeout.Connect")
	})
}

func TestProxyThatFailsToConnectIsRetried(t *testing.T) {
	s := serveOnLoopback(t, http2, reply(200, "ok"))
	for _, c := range []struct {
		status string
		base   bool
		tries  int32
	}{{"503 Try Later", true, 2}, {"502 Bad Gateway", false, 2}, {"403 Forbidden", true, 1}} {
		var tries atomic.Int32
		proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			client, _, _ := http.NewResponseController(w).Hijack()
			defer client.Close() //nolint:errcheck // the tunnel is over
			if tries.Add(1) == 1 {
				_, _ = io.WriteString(client, "HTTP/1.1 "+c.status+"\r\n\r\n")
			} else if server, err := net.Dial("tcp", s.url[len("https://"):]); assert.NoError(t, err) {
				_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
				go func() { _, _ = io.Copy(server, client); _ = server.Close() }()
				_, _ = io.Copy(client, server)
			}
		}))
		plain := s.plain.Clone()
		plain.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: proxy.Listener.Addr().String()})
		rt := resilienthttp.New(map[bool]http.RoundTripper{true: transport.NewBase(plain, 1), false: plain}[c.base])
		got := call(t, rt, http.MethodPost, s.url, "order")
		assert.Equal(t, c.tries, tries.Load(), c.status)
		assert.Equal(t, c.tries == 2, got.Status == http.StatusOK, got.Err)
		rt.CloseIdleConnections()
		proxy.Close()
	}
}

func TestSocketsCloseOnceTheClientIsCollected(t *testing.T) {
	sets := map[protocol]*replicas.Set{}
	for _, p := range protocols {
		set := replicas.Start(t, 1, p == http2, sayWhich)
		replaceDefaultTransport(t, set.Transport())
		for range 20 {
			assertAnswer(t, get(t, resilienthttp.New(nil), set.URL), 200, "0")
		}
		sets[p] = set
	}
	for p, set := range sets { // timers keep a client for a few seconds, and each collection is costly
		assert.Eventually(t, func() bool { runtime.GC(); return set.Open.Load() == 0 }, time.Minute, 500*time.Millisecond, p)
	}
	bubble(t, "but never from outside their bubble", func(t *testing.T) {
		s := serve(t, http1, briefly)
		assertAnswer(t, get(t, s.base(), s.url), 200, "ok")
		for range 10 {
			runtime.GC()
		}
	})
}
