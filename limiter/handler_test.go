package limiter_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
)

func guarded(cfg limiter.HandlerConfig) http.Handler {
	return limiter.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), func(c *limiter.HandlerConfig) {
		if cfg.MaxCallers == 0 {
			cfg.MaxCallers = c.MaxCallers
		}
		*c = cfg
	})
}

func visit(h http.Handler, from string, header ...string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr, r.Header = from, stub.Header(header...)
	h.ServeHTTP(w, r)
	return w
}

func hourly(n int) []limiter.Window { return []limiter.Window{{Count: n, Per: time.Hour}} }

func TestHandlerStatesTheQuotaAndRefusesBeyondIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := guarded(limiter.HandlerConfig{Rate: 0.4, Burst: 2, Windows: hourly(3)})
		first := visit(h, "a")
		assert.Equal(t, http.StatusOK, first.Code)
		assert.Equal(t, stub.Header(
			"RateLimit-Policy", `"rate";q=2;w=5`, "RateLimit-Policy", `"3-in-1h0m0s";q=3;w=3600`,
			"RateLimit", `"rate";r=1;t=3;full-ms=2500`, "RateLimit", `"3-in-1h0m0s";r=2;t=3600;more=1;more-ms=3600000`,
		), first.Header())

		visit(h, "a")
		for range 5 {
			refused := visit(h, "a")
			assert.Equal(t, http.StatusTooManyRequests, refused.Code)
			assert.Equal(t, "3", refused.Header().Get("Retry-After"))
			assert.Contains(t, refused.Header().Get("RateLimit"), `"rate";r=0;t=3`)
		}
		time.Sleep(10 * time.Second)
		assert.Equal(t, http.StatusOK, visit(h, "a").Code, "refusals spent nothing")
		assert.Equal(t, "3600", visit(h, "a").Header().Get("Retry-After"))
	})
}

func TestHandlerKeepsCallersApart(t *testing.T) {
	for name, tc := range map[string]struct {
		first, second string
		key           func(*http.Request) string
		same          bool
	}{
		"by address":                      {"192.0.2.1:1", "192.0.2.2:1", nil, false},
		"not by port or by any header":    {"192.0.2.1:1", "192.0.2.1:2", nil, true},
		"not by the address's spelling":   {"192.0.2.1", "[::ffff:192.0.2.1]:2", nil, true},
		"by IPv6 network":                 {"[2001:db8:0:1::1]:1", "[2001:db8:0:2::1]:1", nil, false},
		"not within an IPv6 network":      {"[2001:db8::1]:1", "[2001:db8::2%eth0]:1", nil, true},
		"by the key function":             {"a", "a", func(r *http.Request) string { return r.Header.Get("X-Real-Ip") }, false},
		"by nothing but the key function": {"a", "b", func(*http.Request) string { return "" }, true},
	} {
		t.Run(name, func(t *testing.T) {
			h := guarded(limiter.HandlerConfig{Windows: hourly(1), Key: tc.key})
			visit(h, tc.first)
			second := visit(h, tc.second, "X-Forwarded-For", "192.0.2.9", "X-Real-Ip", "192.0.2.9", "Forwarded", "for=192.0.2.9")
			assert.Equal(t, tc.same, second.Code == http.StatusTooManyRequests)
		})
	}
}

func TestHandlerForgetsOnlyIdleCallers(t *testing.T) {
	h := guarded(limiter.HandlerConfig{Windows: hourly(1), MaxCallers: 10})
	visit(h, "idle")
	visit(h, "busy")
	for i := range 20 {
		visit(h, strconv.Itoa(i))
		assert.Equal(t, http.StatusTooManyRequests, visit(h, "busy").Code)
	}
	assert.Equal(t, http.StatusOK, visit(h, "idle").Code)
}

func TestHandlerNeedsALimit(t *testing.T) {
	assert.PanicsWithError(t, "resilienthttp: Rate is 0, must be above 0 if there are no Windows", func() { limiter.Handler(http.NotFoundHandler()) })
}

func TestHandlerThroughAnOutage(t *testing.T) {
	admitted := func(h http.Handler, n int) (ok int) {
		for range n {
			if visit(h, "a").Code == http.StatusOK {
				ok++
			}
		}
		return ok
	}
	synctest.Test(t, func(t *testing.T) {
		s := new(ledger)
		h := guarded(limiter.HandlerConfig{Windows: hourly(100), Fleet: limiter.Fleet{Store: s}})
		assert.Equal(t, 4, admitted(h, 4))
		s.set(hangs)
		assert.Equal(t, 21, admitted(h, 100), "its share")
		strict := visit(guarded(limiter.HandlerConfig{Rate: 1, Fleet: limiter.Fleet{Store: s, Strict: true}}), "a")
		assert.Equal(t, http.StatusServiceUnavailable, strict.Code)
		assert.Equal(t, "1", strict.Header().Get("Retry-After"))
		s.set(nil)
		time.Sleep(time.Second)
		assert.Equal(t, 75, admitted(h, 100), "the rest")
	})
}

func TestOurClientRunsCloseToTheHandlersLimit(t *testing.T) {
	// Each limit comes to 50 a second. The first 200 requests are left out, since they include a burst.
	const first, last = 200, 2200
	for name, cfg := range map[string]limiter.HandlerConfig{
		"a rate":         {Rate: 50},
		"a small burst":  {Rate: 50, Burst: 5},
		"a short window": {Windows: []limiter.Window{{Count: 50, Per: time.Second}}},
		"a long window":  {Windows: []limiter.Window{{Count: 200, Per: 4 * time.Second}}},
		"both":           {Rate: 100, Burst: 10, Windows: []limiter.Window{{Count: 100, Per: 2 * time.Second}}},
	} {
		for _, load := range []struct {
			workers int
			latency time.Duration
			most    int64   // 429s
			least   float64 // a window's free places are known one answer late, which costs more as answers get slower
		}{{1, 2 * ms, 5, 0.95}, {16, 20 * ms, 20, 0.95}, {32, 200 * ms, 60, 0.85}} {
			t.Run(fmt.Sprintf("%s/%d workers/%v", name, load.workers, load.latency), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					var ok, refused atomic.Int64
					var began, ended time.Time
					h := guarded(cfg)
					rt := following(stub.Func(func(*http.Request) (*http.Response, error) {
						time.Sleep(ms/2 + rand.N(ms))
						w := visit(h, "a")
						if w.Code != http.StatusOK {
							if ok.Load() > first {
								refused.Add(1)
							}
						} else if n := ok.Add(1); n == first {
							began = time.Now()
						} else if n == last {
							ended = time.Now()
						}
						time.Sleep(load.latency*3/4 + rand.N(load.latency/2))
						return w.Result(), nil
					}), nil)
					work(rt, load.workers, last+50)
					used := (last - first) / (50 * ended.Sub(began).Seconds())
					t.Logf("%.1f%% of the limit, %d refused", 100*used, refused.Load())
					assert.GreaterOrEqual(t, used, load.least)
					assert.LessOrEqual(t, refused.Load(), load.most)
				})
			})
		}
	}
}
