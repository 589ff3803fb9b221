package resilienthttp_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/metrics"
)

// inMemory answers every request with the same kibibyte.
type inMemory [1 << 10]byte

func (m *inMemory) RoundTrip(req *http.Request) (*http.Response, error) {
	return &http.Response{
		StatusCode:    http.StatusOK,
		Header:        http.Header{"Content-Type": {"application/json"}, "Etag": {`"1"`}, "Server": {"memory"}},
		Body:          io.NopCloser(bytes.NewReader(m[:])),
		ContentLength: int64(len(m)),
		Request:       req,
	}, nil
}

func withoutCache(p *resilienthttp.Policy) { p.Fallback.Disabled = true }

func withMaxStale(p *resilienthttp.Policy) { p.Fallback.MaxStale = 5 * time.Minute }

// healthyCall returns a function that makes one call through rt, with a context of its own.
func healthyCall(tb testing.TB, rt http.RoundTripper) func() {
	req, err := http.NewRequest(http.MethodGet, "https://api.test/v1/items/1", nil)
	require.NoError(tb, err)
	req.Header = http.Header{"Accept": {"application/json"}, "Authorization": {"Bearer token"}, "User-Agent": {"test"}}
	return func() {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		resp, err := rt.RoundTrip(req.WithContext(ctx))
		if err != nil {
			tb.Fatal(err)
		}
		_, _ = io.Copy(io.Discard, resp.Body)
		resp.Body.Close()
	}
}

// hundredRoutes gives the host of healthyCall 100 routes, of which the last is given.
func hundredRoutes(last string) resilienthttp.Option {
	opts := []resilienthttp.Option{onRoute(last, attempts(2))}
	for i := range 99 {
		opts = append(opts, onRoute(fmt.Sprintf("GET /v1/things%d/{id}", i), attempts(2)))
	}
	return resilienthttp.WithOptions(opts...)
}

func TestHealthyCallAddsAtMostTenAllocations(t *testing.T) {
	base := new(inMemory)
	bare := testing.AllocsPerRun(1000, healthyCall(t, base))
	ours := testing.AllocsPerRun(1000, healthyCall(t, resilienthttp.New(base, resilienthttp.WithDefault(withoutCache))))
	assert.LessOrEqual(t, ours-bare, 10.0)
}

func BenchmarkHealthyCall(b *testing.B) {
	base, noCache := new(inMemory), resilienthttp.WithDefault(withoutCache)
	for _, stack := range []struct {
		name string
		rt   http.RoundTripper
	}{
		{"bare", base},
		{"no cache", resilienthttp.New(base, noCache)},
		{"no cache, metrics", resilienthttp.New(base, noCache, resilienthttp.WithObserver(metrics.New()))},
		{"no cache, 100 routes", resilienthttp.New(base, noCache, hundredRoutes("GET /v1/items/{id}"))},
		{"no cache, 100 other routes", resilienthttp.New(base, noCache, hundredRoutes("GET /v1/items/{id}/parts"))},
		{"no cache, partition", resilienthttp.New(base, noCache, onHost(func(p *policy) {
			p.Partition = func(req *http.Request) string { return req.Header.Get("Authorization") }
		}))},
		{"defaults", resilienthttp.New(base)},
		{"MaxStale", resilienthttp.New(base, resilienthttp.WithDefault(withMaxStale))},
	} {
		b.Run(stack.name, func(b *testing.B) {
			call := healthyCall(b, stack.rt)
			b.ReportAllocs()
			for b.Loop() {
				call()
			}
		})
	}
}
