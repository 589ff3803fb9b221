package limiter_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
)

// serving answers each request with h, as that of one caller.
func serving(h http.Handler) stub.Func {
	return func(*http.Request) (*http.Response, error) { return visit(h, "a").Result(), nil }
}

func TestOurClientAllowsForWhatOthersHaveSpent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := guarded(limiter.HandlerConfig{Windows: hourly(10)})
		visit(h, "a")
		host := stub.NewHost(serving(h))
		assert.Equal(t, 9, work(limiter.New(host, follow), 1, 20))
		assert.Equal(t, 9, host.Count())
	})
}

func TestOurClientWaitsForOneTokenAfterABurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := limiter.New(serving(guarded(limiter.HandlerConfig{Rate: 1, Burst: 10})), follow)
		work(rt, 1, 10)
		assert.InDelta(t, 1, stub.Get(t.Context(), rt, stub.URL).Took.Seconds(), 0.02)
	})
}

func TestRequestsThatNeverReachTheHandlerSpendNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := serving(guarded(limiter.HandlerConfig{Windows: hourly(10)}))
		lost := func(*http.Request) (*http.Response, error) { return nil, syscall.ECONNREFUSED }
		assert.Equal(t, 10, work(limiter.New(stub.NewHost(h, lost, lost, lost, h), follow), 1, 20))
	})
}

func TestOurClientCountsTheRequestsBeforeItsFirstAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := serving(guarded(limiter.HandlerConfig{Windows: per(10, 2*time.Second)}))
		rt := limiter.New(stub.Func(func(req *http.Request) (*http.Response, error) {
			defer time.Sleep(500 * ms)
			return h(req)
		}), follow)
		work(rt, 2, 2)
		assert.Equal(t, 10, work(rt, 10, 10), "none meets a 429")
	})
}

func TestOurClientFindsOutThatTheHandlerHasRestarted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fresh := func() stub.Func { return serving(guarded(limiter.HandlerConfig{Windows: hourly(10)})) }
		host := stub.NewHost(fresh())
		rt := limiter.New(host, follow)
		assert.Equal(t, 10, work(rt, 1, 20))
		host.Play(fresh())
		time.Sleep(time.Minute)
		assert.Equal(t, 10, work(rt, 1, 20))
	})
}

// chase has workers on each of some clients call h as fast as FollowServer lets them. A request takes
// up to jitter to arrive, and its answer about latency. Of the requests that h admits, the first 200
// are left out, since they include a burst. It returns the rate of the next 600, and the 429s among them.
func chase(h http.Handler, clients, workers int, jitter, latency time.Duration) (perSecond float64, refused int) {
	const first, last = 200, 800
	var mu sync.Mutex
	var admitted []time.Time
	dice := rand.New(rand.NewPCG(1, 2))
	upTo := func(d time.Duration) time.Duration {
		mu.Lock()
		defer mu.Unlock()
		return time.Duration(dice.Int64N(int64(d)))
	}
	network := stub.Func(func(*http.Request) (*http.Response, error) {
		time.Sleep(upTo(jitter))
		w := visit(h, "a")
		mu.Lock()
		if w.Code == http.StatusOK {
			admitted = append(admitted, time.Now())
		} else if len(admitted) > first {
			refused++
		}
		mu.Unlock()
		time.Sleep(latency*3/4 + upTo(latency/2))
		return w.Result(), nil
	})
	var all []http.RoundTripper
	for range clients {
		all = append(all, following(network, func(p *policy) { p.Limiter.MaxWait = time.Hour }))
	}
	var calls atomic.Int64
	stub.Together(clients*workers, func(i int) stub.Result {
		for calls.Add(1) <= 2*last {
			stub.GetWithin(time.Hour, all[i%clients], stub.URL)
			mu.Lock()
			if len(admitted) > last {
				calls.Store(2 * last)
			}
			mu.Unlock()
		}
		return stub.Result{}
	})
	return (last - first) / admitted[last].Sub(admitted[first]).Seconds(), refused
}

func per(count int, span time.Duration) []limiter.Window {
	return []limiter.Window{{Count: count, Per: span}}
}

func TestOurClientRunsCloseToTheHandlersLimit(t *testing.T) {
	short.Skip(t, "makes thousands of calls")
	for name, cfg := range map[string]limiter.HandlerConfig{ // each comes to 50 a second
		"a rate":          {Rate: 50},
		"a small burst":   {Rate: 50, Burst: 5},
		"a burst of 1":    {Rate: 50, Burst: 1},
		"a tiny window":   {Windows: per(10, 200*ms)},
		"a short window":  {Windows: per(50, time.Second)},
		"a long window":   {Windows: per(200, 4*time.Second)},
		"both":            {Rate: 100, Burst: 10, Windows: per(100, 2*time.Second)},
		"a fleet's rate":  {Rate: 50, Burst: 1, Fleet: limiter.Fleet{Strict: true}},
		"a fleet's count": {Windows: per(50, time.Second), Fleet: limiter.Fleet{Strict: true}},
	} {
		for _, load := range []struct {
			workers         int
			jitter, latency time.Duration
		}{{1, ms, 2 * ms}, {16, 5 * ms, 20 * ms}, {32, ms, 200 * ms}, {80, ms, 700 * ms}} {
			t.Run(fmt.Sprintf("%s/%d workers/%v", name, load.workers, load.latency), func(t *testing.T) {
				t.Parallel()
				synctest.Test(t, func(t *testing.T) {
					cfg := cfg // each load has a store of its own
					if cfg.Fleet.Strict {
						cfg.Fleet.Store = &store{latency: ms}
					}
					perSecond, refused := chase(guarded(cfg), 1, load.workers, load.jitter, load.latency)
					t.Logf("%.1f%% of the limit, %d refused", 2*perSecond, refused)
					assert.GreaterOrEqual(t, perSecond, 0.95*50)
					assert.LessOrEqual(t, refused, 3)
				})
			})
		}
	}
}

func TestOurClientRunsCloseToDrawnLimits(t *testing.T) {
	for seed := range short.Or(*seeds, min(*seeds, 2)) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				dice := rand.New(rand.NewPCG(seed, 1))
				limit, count := oneOf(dice, 2.0, 7, 30, 120), oneOf(dice, 1, 2, 8, 40, 100)
				cfg := limiter.HandlerConfig{Rate: limit, Burst: count}
				if dice.IntN(2) == 0 {
					cfg = limiter.HandlerConfig{Windows: per(count, time.Duration(float64(count)/limit*float64(time.Second)))}
				}
				jitter, latency := oneOf(dice, ms/10, ms, 3*ms), oneOf(dice, ms, 30*ms, 200*ms, 900*ms)
				workers := 2 + int(limit*latency.Seconds()*2) + dice.IntN(20)
				perSecond, refused := chase(guarded(cfg), 1, workers, jitter, latency)
				t.Logf("%.1f%% of the limit, %d refused: %v/%d %v, %d workers, %v, %v", 100*perSecond/limit, refused, cfg.Rate, cfg.Burst, cfg.Windows, workers, jitter, latency)
				assert.GreaterOrEqual(t, perSecond, 0.95*limit)
				assert.LessOrEqual(t, refused, 6, "one in a hundred")
			})
		})
	}
}

func TestTwoClientsThatSpendOneQuotaGoByTheServersFigures(t *testing.T) {
	short.Skip(t, "makes thousands of calls")
	for name, cfg := range map[string]limiter.HandlerConfig{"a rate": {Rate: 50}, "a window": {Windows: per(200, 4*time.Second)}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				perSecond, refused := chase(guarded(cfg), 2, 4, ms, 20*ms)
				t.Logf("%.1f%% of the limit, %d refused", 2*perSecond, refused)
				assert.GreaterOrEqual(t, perSecond, 0.95*50)
				assert.LessOrEqual(t, refused, map[string]int{"a rate": 200, "a window": 30}[name])
			})
		})
	}
}
