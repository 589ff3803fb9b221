package transport_test

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptest"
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
	for want, edit := range map[time.Duration]func(*timeout.Config){
		3 * time.Second: nil,
		time.Second:     func(c *timeout.Config) { c.Connect = time.Second },
	} {
		synctest.Test(t, func(t *testing.T) {
			got := stub.Get(t.Context(), timeout.New(transport.NewBase(silent, 1), edit), stub.URL)
			assert.ErrorContains(t, got.Err, "raise Timeout.Connect")
			assert.Equal(t, want, got.Took)
		})
	}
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

	for want, from := range map[int]*http.Transport{2: from, 1: http1} {
		for _, contentType := range []string{"text/plain", "application/grpc"} {
			got := stub.Get(t.Context(), transport.NewBase(from, 1), srv.URL, "Content-Type", contentType)
			require.NoError(t, got.Err)
			assert.Equal(t, want, got.Resp.ProtoMajor)
		}
	}
}
