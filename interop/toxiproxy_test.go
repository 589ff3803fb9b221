package interop

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/program"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

// link is a Toxiproxy between the client and a server that echoes, or sends page.
type link struct {
	t      *testing.T
	proxy  *toxiproxy.Proxy
	server *httptest.Server
	url    string
	book   ledger
}

var page = strings.Repeat("0123456789", 20_000)

func overEachLink(t *testing.T, test func(t *testing.T, l *link)) {
	t.Parallel()
	t.Run("HTTP1", func(t *testing.T) { test(t, newLink(t, false)) })
	t.Run("HTTP2", func(t *testing.T) { test(t, newLink(t, true)) })
}

// linkTo starts a Toxiproxy in front of a real server.
func linkTo(t *testing.T, scheme, server string) *link {
	l := new(link)
	l.start(t, scheme, server)
	return l
}

func newLink(t *testing.T, http2 bool) *link {
	l, scheme := new(link), "http"
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		l.book.note(r)
		_, _ = io.WriteString(w, page)
	})
	if http2 {
		l.server, scheme = serveHTTP2(t, handler), "https"
	} else {
		l.server = serve(t, handler)
	}
	l.start(t, scheme, l.server.Listener.Addr().String())
	return l
}

func (l *link) start(t *testing.T, scheme, server string) {
	addr, api := program.FreeAddr(t), toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	l.t, l.url, l.proxy = t, scheme+"://"+addr, toxiproxy.NewProxy(api, "link", addr, server)
	require.NoError(t, l.proxy.Start())
	t.Cleanup(l.proxy.Stop)
}

// poison adds a toxic to the data that goes to the client.
func (l *link) poison(toxic, attributes string) {
	_, err := l.proxy.Toxics.AddToxicJson(strings.NewReader(fmt.Sprintf(`{"type": %q, "attributes": {%s}}`, toxic, attributes)))
	require.NoError(l.t, err)
}

func (l *link) heal() { l.proxy.Toxics.ResetToxics(context.Background()) }

// healOnFailure mends the link as soon as an attempt has failed, ahead of its retry.
func (l *link) healOnFailure(p *resilienthttp.Policy) {
	p.Classify = func(resp *http.Response, err error) transport.Class {
		if err != nil {
			l.heal()
		}
		return transport.Classify(resp, err)
	}
}

func TestAResetConnectionIsRetried(t *testing.T) {
	overEachLink(t, func(t *testing.T, l *link) {
		events := new(stub.Events)
		rt := newTransport(t, l.server, idempotent, resilienthttp.WithDefault(l.healOnFailure), resilienthttp.WithObserver(events))
		l.poison("reset_peer", "")
		got := send(t, rt, http.MethodPut, l.url, "put")
		require.NoError(t, got.Err)
		assert.Len(t, got.Content, len(page))
		assert.Contains(t, events.Reasons(transport.KindRetry), transport.ReasonConnection)
	})
}

func TestAPostWhoseAnswerIsResetIsNotSentAgain(t *testing.T) {
	overEachLink(t, func(t *testing.T, l *link) {
		rt := newTransport(t, l.server, resilienthttp.WithDefault(l.healOnFailure))
		require.NoError(t, stub.Get(t.Context(), rt, l.url).Err)
		l.poison("limit_data", `"bytes": 0`)
		assert.Error(t, send(t, rt, http.MethodPost, l.url, "post").Err)
		l.server.Close() // which waits for its handlers
		assert.LessOrEqual(t, l.book.count("post"), 1)
	})
}

func TestAStalledLinkTimesOutAndIsCoveredByAStaleAnswer(t *testing.T) {
	overEachLink(t, func(t *testing.T, l *link) {
		rt := newTransport(t, l.server)
		require.NoError(t, stub.Get(t.Context(), rt, l.url+"/known").Err)
		l.poison("timeout", `"timeout": 0`)
		ctx := resilienthttp.WithTotalTimeout(t.Context(), limit/8)

		known := stub.Get(ctx, rt, l.url+"/known")
		assert.True(t, fallback.IsStale(known.Resp))
		assert.Len(t, known.Content, len(page))

		var timeout *transport.TimeoutError
		require.ErrorAs(t, stub.Get(ctx, rt, l.url+"/unknown").Err, &timeout)
		assert.Equal(t, "Timeout.Total", timeout.Field)
	})
}

func TestADownloadOnASlowLinkOutlastsEveryTimeout(t *testing.T) {
	overEachLink(t, func(t *testing.T, l *link) {
		l.poison("bandwidth", `"rate": 70`) // kB a second
		got := stub.Get(t.Context(), newTransport(t, l.server, shortLimits), l.url)
		require.NoError(t, got.Err)
		assert.Len(t, got.Content, len(page))
		assert.Greater(t, got.Took, limit)
	})
}

func TestABodyThatTheLinkCutsIsAnErrorAndIsNeverServedStale(t *testing.T) {
	overEachLink(t, func(t *testing.T, l *link) {
		rt := newTransport(t, l.server)
		l.poison("limit_data", `"bytes": 100000`)
		cut := stub.Get(t.Context(), rt, l.url)
		assert.Equal(t, http.StatusOK, cut.Status)
		assert.Error(t, cut.Err)

		l.proxy.Stop()
		assert.Nil(t, stub.Get(t.Context(), rt, l.url).Resp)
	})
}
