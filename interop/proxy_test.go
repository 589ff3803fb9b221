package interop

import (
	"bufio"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// reverseProxy returns a proxy that reaches backend through rt.
func reverseProxy(t *testing.T, backend *httptest.Server, rt http.RoundTripper) http.HandlerFunc {
	target, err := url.Parse(backend.URL)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = rt
	return proxy.ServeHTTP
}

func TestReverseProxyHidesABlipAndKeepsItsUsersApartInAnOutage(t *testing.T) {
	app := &faulty{HandlerFunc: func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Header.Get("Cookie")) }}
	backend := serve(t, app.serve)
	proxy := serve(t, reverseProxy(t, backend, newTransport(t, backend)))
	get := func(cookie string) stub.Result {
		return stub.Get(t.Context(), proxy.Client().Transport, proxy.URL, "Cookie", cookie)
	}

	app.failures.Store(2)
	assert.Equal(t, "user=ann", get("user=ann").Content)

	app.failures.Store(outage)
	ann := get("user=ann")
	assert.True(t, fallback.IsStale(ann.Resp))
	assert.Equal(t, "user=ann", ann.Content)
	assert.Equal(t, http.StatusServiceUnavailable, get("user=bob").Status)
}

func TestReverseProxySendsAnUploadOnce(t *testing.T) {
	app := new(faulty)
	app.failures.Store(outage)
	backend := serve(t, app.serve)
	proxy := serve(t, reverseProxy(t, backend, newTransport(t, backend)))
	assert.Equal(t, http.StatusServiceUnavailable, send(t, proxy.Client().Transport, http.MethodPut, proxy.URL, "upload").Status)
	assert.EqualValues(t, 1, app.requests.Load())
}

func TestReverseProxyPassesOnEachEventOfAQuietStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := make(chan string, 1)
		backend := serveInMemory(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			for event := range events {
				_, _ = io.WriteString(w, event)
				w.(http.Flusher).Flush()
			}
		})
		proxy := serveInMemory(t, reverseProxy(t, backend, newTransport(t, backend, shortLimits)))
		defer close(events)

		events <- "data: 1\n"
		resp, err := proxy.Client().Get(proxy.URL)
		require.NoError(t, err)
		defer resp.Body.Close()
		lines := bufio.NewScanner(resp.Body)
		require.True(t, lines.Scan())

		time.Sleep(limit * 3 / 2)
		events <- "data: 2\n"
		require.True(t, lines.Scan(), lines.Err())
		assert.Equal(t, "data: 2", lines.Text())
	})
}

func echoWebSocket(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	stream := websocket.NetConn(r.Context(), conn, websocket.MessageText)
	_, _ = io.Copy(stream, stream) // until the client leaves
	_ = stream.Close()
}

func TestWebSocketsOutliveEveryTimeoutAndHoldNoSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := &faulty{HandlerFunc: echoWebSocket}
		backend := serveInMemory(t, app.serve)
		oneSlot := resilienthttp.WithDefault(func(p *resilienthttp.Policy) { p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = 1, 0 })
		rt := newTransport(t, backend, shortLimits, oneSlot)
		proxy := serveInMemory(t, reverseProxy(t, backend, rt))

		conns := map[string]*websocket.Conn{}
		dial := func(name, url string, through http.RoundTripper) {
			app.failures.Store(1) // the handshake is retried
			conn, _, err := websocket.Dial(t.Context(), url, &websocket.DialOptions{HTTPClient: &http.Client{Transport: through}})
			require.NoError(t, err, name)
			conns[name] = conn
		}
		dial("directly", backend.URL, rt)
		dial("through a reverse proxy", proxy.URL, proxy.Client().Transport)
		dial("under otelhttp", backend.URL, otelhttp.NewTransport(rt))
		dial("over otelhttp", backend.URL, resilienthttp.New(otelhttp.NewTransport(backend.Client().Transport), shortLimits))

		time.Sleep(limit * 3 / 2)
		for name, conn := range conns {
			require.NoError(t, conn.Write(t.Context(), websocket.MessageText, []byte(name)), name)
			_, echo, err := conn.Read(t.Context())
			require.NoError(t, err, name)
			assert.Equal(t, name, string(echo))
			assert.NoError(t, conn.Close(websocket.StatusNormalClosure, ""), name)
		}
	})
}
