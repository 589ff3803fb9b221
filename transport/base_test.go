package transport_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/timeout"
	"github.com/resilienthttp/resilienthttp/transport"
)

func TestDialIsCutAtConnect(t *testing.T) {
	silent := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}}
	synctest.Test(t, func(t *testing.T) {
		got := stub.Get(t.Context(), timeout.New(transport.NewBase(silent, 1), func(c *timeout.Config) { c.Connect = time.Second }), stub.URL)
		assert.ErrorContains(t, got.Err, "raise Timeout.Connect")
		assert.IsType(t, new(transport.TimeoutError), got.Err) //nolint:testifylint // it must not be wrapped
		assert.Equal(t, time.Second, got.Took)
	})
}

func TestDialThatIsNotCutIsUsed(t *testing.T) {
	slowly := func(ctx context.Context, _, _ string) (net.Conn, error) {
		if !stub.Sleep(ctx, 5*time.Second) {
			return nil, ctx.Err()
		}
		client, server := net.Pipe()
		go func() {
			_, _ = http.ReadRequest(bufio.NewReader(server))
			_, _ = io.WriteString(server, "HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
		}()
		return client, nil
	}
	deaf := func(network, addr string) (net.Conn, error) { return slowly(context.Background(), network, addr) }
	for connect, from := range map[time.Duration]*http.Transport{0: {DialContext: slowly}, time.Second: {Dial: deaf}} {
		synctest.Test(t, func(t *testing.T) {
			rt := timeout.New(transport.NewBase(from, 1), func(c *timeout.Config) { c.Connect = connect })
			assert.NoError(t, stub.Get(t.Context(), rt, "http://api.test:99999").Err, connect) // no real dialer would take that port
		})
	}
}

func TestUpgradedConnectionCanBeHalfClosed(t *testing.T) {
	srv := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")
		_, _ = io.Copy(io.Discard, conn)
		_, _ = io.WriteString(conn, "bye")
		_ = conn.Close()
	}))
	defer srv.Close()
	resp, err := transport.NewBase(new(http.Transport), 1).RoundTrip(stub.Request(t.Context(), "GET", srv.URL, "", "Connection", "Upgrade", "Upgrade", "tcp"))
	require.NoError(t, err)
	defer resp.Body.Close()
	require.NoError(t, resp.Body.(interface{ CloseWrite() error }).CloseWrite())
	rest, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	assert.Equal(t, "bye", string(rest))
}

func TestUsersHookJudgesAProxysAnswerFirst(t *testing.T) {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }))
	defer proxy.Close()
	base := transport.NewBase(&http.Transport{
		Proxy:                  http.ProxyURL(&url.URL{Scheme: "http", Host: proxy.Listener.Addr().String()}),
		OnProxyConnectResponse: func(context.Context, *url.URL, *http.Request, *http.Response) error { return assert.AnError },
	}, 1)
	assert.ErrorIs(t, stub.Get(t.Context(), base, stub.URL).Err, assert.AnError)
}

func TestBaseKeepsItsConnections(t *testing.T) {
	const callers = 20
	var conns atomic.Int32
	var all sync.WaitGroup
	srv := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		all.Done()
		all.Wait()
	}))
	srv.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			conns.Add(1)
		}
	}
	srv.Start()
	defer srv.Close()

	base := transport.NewBase(new(http.Transport), callers)
	round := func() int32 {
		all.Add(callers)
		stub.Together(callers, func(int) stub.Result { return stub.Get(t.Context(), base, srv.URL) })
		return conns.Load()
	}
	assert.EqualValues(t, callers, round())
	assert.EqualValues(t, callers, round())
	(&http.Client{Transport: base}).CloseIdleConnections()
	assert.EqualValues(t, 2*callers, round())
}

func TestBaseSpeaksHTTP2WhereItsSourceDoes(t *testing.T) {
	srv := httptest.NewUnstartedServer(http.NotFoundHandler())
	srv.EnableHTTP2 = true
	srv.StartTLS()
	defer srv.Close()

	from := new(http.Transport)
	from.Clone() // which sets up HTTP/2 as a first use would
	from.TLSClientConfig.RootCAs = srv.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
	http1 := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: from.TLSClientConfig.RootCAs}}

	declined := new(http.Transport)
	declined.Clone()
	declined.TLSClientConfig = http1.TLSClientConfig // which offers no h2

	for from, want := range map[*http.Transport]int{from: 2, http1: 1, declined: 1} {
		for _, contentType := range []string{"text/plain", "application/grpc"} {
			got := stub.Get(t.Context(), transport.NewBase(from, 1), srv.URL, "Content-Type", contentType)
			require.NoError(t, got.Err)
			assert.Equal(t, want, got.Resp.ProtoMajor)
		}
	}
}
