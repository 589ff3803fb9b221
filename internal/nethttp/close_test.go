package nethttp_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/nethttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/memnet"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// tapped is a host that takes a second to answer, with a transport to it and all that it has read.
type tapped struct {
	*memnet.Net
	transport *http.Transport
	url       string

	mu   sync.Mutex
	wire strings.Builder
}

func onEachProtocol(t *testing.T, test func(*testing.T, memnet.Protocol, *tapped)) {
	for _, p := range memnet.Protocols {
		t.Run(p.Name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				t.Cleanup(func() { time.Sleep(time.Hour) }) // for timers to end
				h := &tapped{url: p.URL("api"), Net: memnet.Start(t, func(_ http.ResponseWriter, r *http.Request) {
					_, _ = io.Copy(io.Discard, r.Body)
					time.Sleep(time.Second)
				})}
				h.Heard = func(p []byte) {
					h.mu.Lock()
					defer h.mu.Unlock()
					h.wire.Write(p)
				}
				h.transport = nethttp.NewTemplate(h.Transport(p)).New()
				h.transport.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
					if nethttp.OnlyCloses(ctx) {
						return nil, net.ErrClosed
					}
					return h.Dial(ctx, network, addr)
				}
				test(t, p, h)
			})
		})
	}
}

// heard returns what the host has read since it was last asked.
func (h *tapped) heard() string {
	synctest.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	defer h.wire.Reset()
	return h.wire.String()
}

func (h *tapped) open() int {
	synctest.Wait()
	return h.Open()
}

func TestCloseSendsNothing(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, _ memnet.Protocol, h *tapped) {
		for _, edit := range []func(*http.Request){
			func(*http.Request) {},
			func(r *http.Request) { r.Method = http.MethodConnect },
			func(r *http.Request) { r.URL.Opaque = "//api" + memnet.Domain + "/opaque" },
			func(r *http.Request) { r.Method, r.URL.Path = http.MethodOptions, "*" },
			func(r *http.Request) { r.Header = stub.Header("Connection", "Upgrade", "Upgrade", "websocket") },
			func(r *http.Request) { r.Header = stub.Header("Expect", "100-continue", "Idempotency-Key", "1") },
		} {
			stub.Together(2, func(int) stub.Result { return stub.Get(t.Context(), h.transport, h.url) })
			assert.NotEmpty(t, h.heard())
			dials := len(h.Dialled())
			req := stub.Request(t.Context(), http.MethodPost, h.url, "order")
			edit(req)
			nethttp.Close(h.transport, req, 100)
			assert.Empty(t, h.heard())
			assert.Zero(t, h.open())
			assert.Len(t, h.Dialled(), dials)
		}
	})
}

func TestCloseLetsRequestsInFlightEnd(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, _ memnet.Protocol, h *tapped) {
		time.AfterFunc(time.Second/2, func() {
			h.heard()
			nethttp.Close(h.transport, stub.Request(t.Context(), http.MethodGet, h.url, ""), 100)
			assert.Empty(t, h.heard())
		})
		assert.Equal(t, http.StatusOK, stub.Get(t.Context(), h.transport, h.url).Status)
		assert.Len(t, h.Dialled(), 1)
	})
}

func TestSpurnedConnectionCarriesNothing(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p memnet.Protocol, h *tapped) {
		stub.Get(t.Context(), h.transport, h.url)
		h.heard()
		spurned := false
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
			spurned = spurned || nethttp.Spurn(info.Conn)
		}})
		got := stub.Do(h.transport, stub.Request(ctx, http.MethodPost, h.url, "an order"))
		heard := h.heard()
		if p == memnet.H2C { // which Spurn cannot tell from HTTP/1, so its caller must
			assert.Empty(t, heard)
			return
		}
		assert.NoError(t, got.Err)
		assert.Equal(t, 1, strings.Count(heard, "an order"))
		assert.Equal(t, !p.HTTP2, spurned)
		if assert.Equal(t, 1, h.open()); spurned {
			assert.Equal(t, 1, strings.Count(heard, "POST "))
			assert.Len(t, h.Dialled(), 2)
		}
	})
}
