package dropin_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/testkit/replicas"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

func TestLimitsOverAllHosts(t *testing.T) {
	other := func(s *server, i int) string {
		return strings.Replace(s.url, "127.0.0.1", fmt.Sprintf("h%d.test", i), 1)
	}
	bubble(t, "idle connections of hosts that are known already", func(t *testing.T) {
		s := serve(t, http1, briefly)
		open := s.countOpen()
		base := transport.NewBase(s.plain, 10)
		for _, calls := range []int{1, 10} {
			for i := range 3 {
				failures(base, http.MethodGet, other(s, i), calls, 0)
			}
		}
		assert.Less(t, open.Load(), int32(20))
	})
	bubble(t, "the host that was used longest ago goes first", func(t *testing.T) {
		s := serve(t, http1, briefly)
		s.plain.MaxConnsPerHost = 1
		open, base := s.countOpen(), transport.NewBase(s.plain, 4)
		get(t, base, s.url)
		for i := range 50 {
			get(t, base, other(s, 2*i))
			assert.True(t, reused(t.Context(), base, s.url))
			get(t, base, other(s, 2*i+1))
		}
		assert.EqualValues(t, 4, open.Load())
	})
	bubble(t, "connections that have closed do not count", func(t *testing.T) {
		s := serve(t, http1, briefly, reply(200, "", "Connection", "close"))
		base := transport.NewBase(s.plain, 3)
		get(t, base, s.url)
		failures(base, http.MethodGet, other(s, 1), 5, time.Second)
		assert.True(t, reused(t.Context(), base, s.url))
	})
	bubble(t, "nor do those of HTTP/2", func(t *testing.T) {
		s := serve(t, http2, briefly)
		s.plain.TLSClientConfig.ServerName = replicas.Name
		base := transport.NewBase(s.plain, 1)
		get(t, base, s.url)
		get(t, base, other(s, 1))
		assert.True(t, reused(t.Context(), base, s.url))
	})
	bubble(t, "hosts behind a user's TLS dialer", func(t *testing.T) {
		short.Skip(t, "dials 520 hosts")
		s := serve(t, http1, reply(200, ""))
		open := s.countOpen()
		base := transport.NewBase(&http.Transport{DialTLSContext: s.plain.DialContext}, 1)
		for i := range 520 {
			get(t, base, fmt.Sprintf("https://h%d.test", i))
		}
		assert.LessOrEqual(t, open.Load(), int32(512))
	})
	bubble(t, "but a busy host keeps to MaxConnsPerHost", func(t *testing.T) {
		s := serve(t, http1, after(time.Second, briefly), briefly)
		s.plain.MaxConnsPerHost = 1
		base := transport.NewBase(s.plain, 1)
		go get(t, base, s.url)
		time.Sleep(time.Millisecond)
		get(t, base, other(s, 1))
		get(t, base, other(s, 2))
		assert.Greater(t, get(t, base, s.url).Took, 900*time.Millisecond)
	})
}

func TestWhichAddressIsDialled(t *testing.T) {
	var fault atomic.Pointer[http.HandlerFunc] // of the first replica
	set := replicas.Start(t, 2, false, func(i int, w http.ResponseWriter, r *http.Request) {
		if f := fault.Load(); i == 0 && f != nil {
			(*f)(w, r.WithContext(context.WithValue(r.Context(), keepKey{}, func(string) {})))
			return
		}
		sayWhich(i, w, r)
	})
	newBase := func(first http.HandlerFunc) http.RoundTripper {
		if fault.Store(nil); first != nil {
			fault.Store(&first)
		}
		set.Set(0, set.Addrs...)
		return transport.NewBase(set.Transport(), 8)
	}
	post := func(rt http.RoundTripper) string { return call(t, rt, http.MethodPost, set.URL, "order").Content }

	t.Run("the first that the name server gives, while the host is healthy", func(t *testing.T) {
		base := newBase(nil)
		require.Equal(t, "0", post(base))
		set.Set(0, set.Addrs[1], set.Addrs[0])
		(&http.Client{Transport: base}).CloseIdleConnections()
		assert.Equal(t, "1", post(base))
	})
	t.Run("another after a 503 to the very first call", func(t *testing.T) {
		base := newBase(reply(503, "down"))
		assert.Equal(t, []string{"down", "1"}, []string{post(base), post(base)})
	})
	t.Run("another after 503s in a row on many connections", func(t *testing.T) {
		arrived := make(chan struct{})
		var count atomic.Int32
		base := newBase(func(w http.ResponseWriter, r *http.Request) {
			if count.Add(1) == 4 {
				close(arrived)
			}
			<-arrived
			reply(503, "down")(w, r)
		})
		stub.Together(4, func(int) stub.Result { return get(t, base, set.URL) })
		assert.Equal(t, "1", post(base))
	})
	t.Run("another after two resets in a row", func(t *testing.T) {
		base := newBase(drop)
		assert.Equal(t, []string{"", "", "1"}, []string{post(base), post(base), post(base)})
	})
	t.Run("the same after resets with an answer between", func(t *testing.T) {
		base := newBase(nil)
		for range 2 {
			fault.Store(new(http.HandlerFunc(drop)))
			post(base)
			fault.Store(nil)
			assert.Equal(t, "0", post(base))
		}
	})
	t.Run("the proxy's, whatever the pin", func(t *testing.T) {
		from := set.Transport()
		from.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: set.Addr(1)})
		ctx := dial.WithPin(t.Context(), dial.Pin{Name: replicas.Name, Addr: set.Addr(0)})
		assertAnswer(t, stub.Get(ctx, transport.NewBase(from, 1), set.URL), 200, "1")
	})
	t.Run("none if the lookup fails", func(t *testing.T) {
		base := newBase(nil)
		set.Set(0)
		assert.ErrorAs(t, get(t, base, set.URL).Err, new(*net.DNSError))
	})
	t.Run("a pin's fallback if the pin cannot be reached", func(t *testing.T) {
		dialer := set.Dialer()
		dialer.Control = func(_, addr string, _ syscall.RawConn) error {
			return map[bool]error{true: syscall.ENETUNREACH}[addr == set.Addr(0)]
		}
		ctx := dial.WithPin(t.Context(), dial.Pin{Name: replicas.Name, Addr: set.Addr(0), Fallback: set.Addr(1)})
		assertAnswer(t, stub.Get(ctx, transport.NewBase(&http.Transport{DialContext: dialer.DialContext}, 1), set.URL), 200, "1")
	})
	t.Run("not the pin of another name", func(t *testing.T) {
		ctx := dial.WithPin(t.Context(), dial.Pin{Name: "other.test", Addr: set.Addr(1)})
		assertAnswer(t, stub.Get(ctx, newBase(nil), set.URL), 200, "0")
	})
	t.Run("a user's dialer has Connect for the one address of a name", func(t *testing.T) {
		set.Set(0, set.Addrs[0])
		silent := set.Dialer()
		silent.ControlContext = func(ctx context.Context, _, _ string, _ syscall.RawConn) error { <-ctx.Done(); return ctx.Err() }
		base := transport.NewBase(&http.Transport{DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
			return silent.DialContext(ctx, network, addr)
		}}, 1)
		assert.ErrorContains(t, stub.Get(dial.WithTimeout(within(t, 10*time.Second), 20*time.Millisecond), base, set.URL).Err, "Timeout.Connect")
	})
}
