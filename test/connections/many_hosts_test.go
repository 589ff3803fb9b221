package connections_test

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/testkit/memnet"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func nth(p memnet.Protocol, i int) string { return p.URL(fmt.Sprint("host", i)) }

func TestPollerKeepsOneConnectionToEachHTTP2Host(t *testing.T) {
	short.Skip(t, "makes hundreds of TLS handshakes")
	const hosts = idle + 8
	inBubble(t, func(t *testing.T) {
		n := memnet.Start(t, byPath)
		rt := ours(n.Transport(memnet.HTTP2))
		for i := range 3 * hosts {
			assertAnswered(t, stub.Get(t.Context(), rt, nth(memnet.HTTP2, i%hosts)))
		}
		assert.Len(t, n.Dialled(), hosts)
	})
}

func TestCrawlKeepsABoundedNumberOfConnections(t *testing.T) {
	short.Skip(t, "dials 7,200 hosts")
	bubble(t, "6,000 healthy hosts", func(t *testing.T) {
		n := memnet.Start(t, byPath)
		rt := ours(n.Transport(memnet.HTTP1), func(p *policy) { p.Bulkhead.MaxConcurrent = 10_000 })
		for i := range 6000 {
			assertAnswered(t, stub.Get(t.Context(), rt, nth(memnet.HTTP1, i)))
		}
		assert.Equal(t, idle, open(n))
		assert.Len(t, n.Dialled(), 6000)
	})
	bubble(t, "1,200 that each fail once", func(t *testing.T) {
		n := memnet.Start(t, byPath)
		rt := ours(n.Transport(memnet.HTTP1))
		for i := range 1200 {
			fail(t, rt, nth(memnet.HTTP1, i))
			assertAnswered(t, stub.Get(t.Context(), rt, nth(memnet.HTTP1, i)))
		}
		synctest.Wait()
		assert.LessOrEqual(t, open(n), 2*idle)
		rt.CloseIdleConnections()
		assert.Zero(t, open(n))
	})
}

func TestHostsBehindOneProxyShareItsMaxConnsPerHost(t *testing.T) {
	for name, paths := range map[string][]string{
		"while healthy":   {"/slow"},
		"while some fail": {"/slow", "/unavailable", "/", "/hang"},
	} {
		bubble(t, name, func(t *testing.T) {
			n := memnet.Start(t, byPath)
			from := n.Transport(memnet.Proxied)
			from.MaxConnsPerHost, from.ResponseHeaderTimeout = 4, 2*time.Second
			rt := ours(from, func(p *policy) { p.Timeout.Total = time.Hour })
			go stub.Together(200, func(i int) stub.Result {
				path := paths[i%len(paths)]
				got := stub.Do(rt, stub.Request(t.Context(), http.MethodGet, nth(memnet.Proxied, i)+path, ""))
				if path == "/slow" || path == "/" {
					assertAnswered(t, got)
				}
				return got
			})
			peak := 0
			for range 1000 {
				time.Sleep(time.Second / 2)
				peak = max(peak, open(n))
			}
			assert.Equal(t, 4, peak)
			if len(paths) == 1 {
				assert.Len(t, n.Dialled(), 4)
			}
		})
	}
}
