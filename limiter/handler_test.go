package limiter_test

import (
	"context"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"syscall"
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

func TestHandlerFindsTheIPv4CallerInAnIPv6Address(t *testing.T) {
	for name, tc := range map[string]struct{ caller, sameCaller, neighbour string }{
		"mapped":                  {"::ffff:192.0.2.1", "192.0.2.1", "::ffff:192.0.2.2"},
		"NAT64":                   {"64:ff9b::192.0.2.1", "192.0.2.1", "64:ff9b::192.0.2.2"},
		"NAT64 with a zone":       {"64:ff9b::192.0.2.1%eth0", "192.0.2.1", "64:ff9b::192.0.2.2%eth0"},
		"SIIT":                    {"::ffff:0:192.0.2.1", "192.0.2.1", "::ffff:0:192.0.2.2"},
		"IPv4-compatible":         {"::192.0.2.1", "192.0.2.1", "::192.0.2.2"},
		"Teredo":                  {"2001:0:c633:6401:0:63bf:3fff:fdfe", "192.0.2.1", "2001:0:c633:6401:0:63bf:3fff:fdfd"},
		"6to4":                    {"2002:c000:201:7::1", "192.0.2.1", "2002:c000:202:7::1"},
		"a local translator, /96": {"64:ff9b:1::192.0.2.1", "64:ff9b:1::192.0.2.1", "64:ff9b:1::192.0.2.2"},
		"a local translator, /64": {"64:ff9b:1:0:c0:2:100:0", "64:ff9b:1:0:c0:2:100:0", "64:ff9b:1:0:c0:2:200:0"},
		"not in the half of an address that its owner chooses": {"2001:db8::5efe:192.0.2.1", "2001:db8::5efe:192.0.2.2", "192.0.2.1"},
	} {
		t.Run(name, func(t *testing.T) {
			h := guarded(limiter.HandlerConfig{Windows: hourly(1)})
			status := func(ip string) int { return visit(h, net.JoinHostPort(ip, "1")).Code }
			assert.Equal(t, http.StatusOK, status(tc.caller))
			assert.Equal(t, http.StatusTooManyRequests, status(tc.sameCaller))
			assert.Equal(t, http.StatusOK, status(tc.neighbour))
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
		s := &store{latency: ms}
		h := guarded(limiter.HandlerConfig{Windows: hourly(100), Fleet: limiter.Fleet{Store: s}})
		assert.Equal(t, 4, admitted(h, 4))
		s.set(hangs)
		assert.Equal(t, 21, admitted(h, 100), "its share")
		assert.Equal(t, "1", visit(h, "a").Header().Get("Retry-After"), "the store may be back by then")
		strict := visit(guarded(limiter.HandlerConfig{Rate: 1, Fleet: limiter.Fleet{Store: s, Strict: true}}), "a")
		assert.Equal(t, http.StatusServiceUnavailable, strict.Code)
		assert.Equal(t, "1", strict.Header().Get("Retry-After"))
		s.set(nil)
		time.Sleep(time.Second)
		assert.Equal(t, 75, admitted(h, 100), "the rest")
	})
}

func TestHandlerStatesNoQuotaIfTheStoreKeepsNoTallies(t *testing.T) {
	h := guarded(limiter.HandlerConfig{Rate: 1, Fleet: limiter.Fleet{Store: storeFunc(func(context.Context, limiter.Booking) ([]time.Duration, time.Duration, error) {
		return []time.Duration{0}, 0, nil
	})}})
	w := visit(h, "a")
	assert.Equal(t, http.StatusOK, w.Code)
	assert.Empty(t, w.Header())
}

func TestHandlerHoldsARequestThatIsJustEarly(t *testing.T) {
	for name, cfg := range map[string]limiter.HandlerConfig{
		"a rate": {Rate: 10, Burst: 1}, "a window": {Windows: per(1, 100*ms)}, "a fleet": {Rate: 10, Burst: 1, Fleet: limiter.Fleet{Store: new(store)}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h, start := guarded(cfg), time.Now()
				visit(h, "a")
				time.Sleep(74 * ms)
				assert.Equal(t, "26", visit(h, "a").Header().Get("Retry-After-Ms"))
				time.Sleep(ms)
				time.AfterFunc(ms, func() { assert.Equal(t, "124", visit(h, "a").Header().Get("Retry-After-Ms")) })
				assert.Equal(t, http.StatusOK, visit(h, "a").Code)
				assert.Equal(t, 100*ms, time.Since(start))
			})
		})
	}
}

func TestHandlerHoldsNoRequestBeyondABurst(t *testing.T) {
	for _, cfg := range []limiter.HandlerConfig{{Rate: 1000, Burst: 1}, {Windows: per(1, ms)}} {
		synctest.Test(t, func(t *testing.T) {
			h := guarded(cfg)
			assert.Contains(t, visit(h, "a").Header().Get("RateLimit-Policy"), ";w=1;w-ms=1")
			assert.Equal(t, http.StatusTooManyRequests, visit(h, "a").Code)
		})
	}
}

func TestLateAnswerOfTheStoreUndoesNoLaterOne(t *testing.T) {
	for name, tc := range map[string]struct {
		first func(context.Context) error
		there time.Duration // how long the first booking takes to reach the store
		back  time.Duration
	}{
		"the first is answered late":      {back: 10 * ms},
		"the first arrives late":          {there: 10 * ms},
		"the first fails, and fails late": {first: hangs},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := new(store)
				var trips atomic.Int64
				h := guarded(limiter.HandlerConfig{Windows: hourly(2), Fleet: limiter.Fleet{Store: storeFunc(func(ctx context.Context, b limiter.Booking) ([]time.Duration, time.Duration, error) {
					if trips.Add(1) == 1 {
						if time.Sleep(tc.there); tc.first != nil {
							_, _, _ = s.Book(ctx, b)
							return nil, 0, tc.first(ctx)
						}
						defer time.Sleep(tc.back)
					}
					return s.Book(ctx, b)
				})}})
				go visit(h, "a")
				time.Sleep(ms)
				visit(h, "a")
				time.Sleep(100 * ms)
				refused := visit(h, "a")
				assert.Equal(t, http.StatusTooManyRequests, refused.Code)
				assert.Contains(t, refused.Header().Get("RateLimit"), ";r=0;")
				assert.EqualValues(t, 2, trips.Load(), "the replica knows that nothing is left")
			})
		})
	}
}

func TestHandlerInAFleetCountsDownToTheReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := guarded(limiter.HandlerConfig{Windows: hourly(1), Fleet: limiter.Fleet{Store: new(store)}})
		visit(h, "a")
		time.Sleep(10 * time.Minute)
		assert.Contains(t, visit(h, "a").Header().Get("RateLimit"), ";r=0;t=3001;")
	})
}

func TestHandlerInAnOutageTellsWhenTheShareHasRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := guarded(limiter.HandlerConfig{Rate: 40, Burst: 4, Fleet: limiter.Fleet{Store: &store{fault: fails(context.DeadlineExceeded)}}})
		visit(h, "a")
		assert.Equal(t, "100", visit(h, "a").Header().Get("Retry-After-Ms"))
	})
}

func TestBookingsThatQueueAtTheStoreAreNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var queued, late atomic.Int64
		h := guarded(limiter.HandlerConfig{Rate: 1000, Fleet: limiter.Fleet{Store: storeFunc(func(ctx context.Context, _ limiter.Booking) ([]time.Duration, time.Duration, error) {
			if !stub.Sleep(ctx, time.Duration(queued.Add(1))*ms) {
				late.Add(1)
			}
			return []time.Duration{0}, 0, ctx.Err()
		})}})
		for range 100 {
			go visit(h, "a")
			synctest.Wait()
		}
		time.Sleep(time.Second)
		assert.Zero(t, late.Load())
	})
}

// The caller's last request finds the store back, so what it sent is still to be reported at the hiccup.
func TestHiccupReportsAnEarlierOutageAsFarAsItStillCounts(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg  limiter.HandlerConfig
		left string
	}{"a rate": {limiter.HandlerConfig{Rate: 8}, ";r=7;"}, "a window": {limiter.HandlerConfig{Windows: hourly(1000)}, ";r=945;"}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := new(store)
				tc.cfg.Fleet.Store = s
				h := guarded(tc.cfg)
				outage := func(requests int, gap time.Duration) {
					s.set(fails(syscall.ECONNREFUSED))
					for range requests {
						visit(h, "a")
						time.Sleep(gap)
					}
					s.set(nil)
					visit(h, "a")
				}
				outage(50, time.Second)
				time.Sleep(time.Minute)
				outage(1, 100*ms)
				visit(h, "a") // makes the report
				time.Sleep(2 * time.Second)
				assert.Contains(t, visit(h, "a").Header().Get("RateLimit"), tc.left)
			})
		})
	}
}

func TestHandlerStatesAWindowOfAnyLength(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := guarded(limiter.HandlerConfig{Windows: per(1, math.MaxInt64)})
		header := visit(h, "a").Header()
		assert.Contains(t, header.Get("RateLimit-Policy"), ";w=9223372037;w-ms=9223372036854.")
		assert.Contains(t, header.Get("RateLimit"), ";t=9223372037;")
	})
}
