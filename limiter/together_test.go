package limiter_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
)

const routeURL = "https://api.test/route"

func onRoute(edit func(*limiter.Config)) resilienthttp.Option {
	return resilienthttp.WithRoute("api.test", "/route", func(p *policy) { edit(&p.Limiter) })
}

func only(seen []stub.Seen, is func(stub.Seen) bool) []stub.Seen {
	return slices.DeleteFunc(slices.Clone(seen), func(s stub.Seen) bool { return !is(s) })
}

func drawLimits(dice *rand.Rand, perSecond int) limiter.Config {
	cfg := limiter.Config{MaxWait: oneOf(dice, 300*ms, 5*time.Second)}
	if dice.IntN(3) > 0 {
		cfg.Rate, cfg.Burst = float64(perSecond), oneOf(dice, 1, 1, 3)
	}
	if cfg.Rate == 0 || dice.IntN(3) == 0 {
		cfg.Windows = per(perSecond, time.Second)
	}
	return cfg
}

// assertWithinShare checks that seen keeps to four fifths of each limit of cfg.
func assertWithinShare(t *testing.T, seen []stub.Seen, cfg limiter.Config) {
	t.Helper()
	share := limiter.Config{Rate: cfg.Rate * 4 / 5, Burst: max(cfg.Burst*4/5, 1)}
	for _, w := range cfg.Windows {
		share.Windows = append(share.Windows, limiter.Window{Count: w.Count * 4 / 5, Per: w.Per})
	}
	assertWithin(t, seen, share, 1)
}

// Retries, hedges and a host that stalls with the bulkhead full all make attempts wait at one limit after passing another.
func TestEveryLimitHoldsOnTheWire(t *testing.T) {
	for seed := range short.Or(*seeds, min(*seeds, 2)) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				dice := rand.New(rand.NewPCG(seed, 2))
				ofHost, ofRoute := drawLimits(dice, oneOf(dice, 10, 15)), drawLimits(dice, oneOf(dice, 3, 7))
				tenants, slots, hedges := dice.IntN(3), oneOf(dice, 8, 100), dice.IntN(2) == 0
				if ofHost.FollowServer = dice.IntN(2) == 0; dice.IntN(4) == 0 {
					ofHost.Fleet.Store = &store{latency: ms}
				}
				t.Logf("host %+v, route %+v, %d tenants, %d slots", ofHost, ofRoute, tenants, slots)

				var mu sync.Mutex
				var pauses []time.Time
				faults := rand.New(rand.NewPCG(seed, 3))
				host := stub.NewHost(func(req *http.Request) (*http.Response, error) {
					mu.Lock()
					answer := stub.Status(200)
					switch n := faults.IntN(20); {
					case n == 0 && ofHost.FollowServer:
						answer, pauses = stub.Status(429, "Retry-After", "1"), append(pauses, time.Now())
					case n < 5:
						answer = stub.Status(503)
					case n < 10:
						answer = stub.After(time.Until(time.Now().Truncate(2*time.Second).Add(2*time.Second)), answer)
					}
					mu.Unlock()
					return answer(req)
				})
				rt := resilienthttp.New(host, resilienthttp.WithDefault(func(p *policy) {
					p.Limiter, p.Bulkhead.MaxConcurrent, p.Breaker.Disabled = ofHost, slots, true
					p.Retry.Hedge.Enabled, p.Retry.Hedge.Delay = hedges, 200*ms
					if tenants > 0 {
						p.Partition = func(r *http.Request) string { return r.Header.Get("X-Team") }
					}
				}), onRoute(func(c *limiter.Config) { *c = ofRoute }))

				var wg sync.WaitGroup
				for range 200 {
					time.Sleep(time.Duration(dice.ExpFloat64() * float64(50*ms)))
					url, tenant := oneOf(dice, stub.URL, routeURL), fmt.Sprint(dice.IntN(max(tenants, 1)))
					wg.Go(func() { stub.Get(t.Context(), rt, url, "X-Team", tenant) })
				}
				wg.Wait()

				seen, isRoute := host.Seen(), func(s stub.Seen) bool { return s.URL.Path == "/route" }
				require.Greater(t, len(seen), 20)
				assertWithin(t, only(seen, isRoute), ofRoute, 1)
				if ofHost.Fleet.Store == nil { // a fleet's turn may be used 50 ms late
					assertWithin(t, seen, ofHost, 1)
				}
				for tenant := range tenants {
					own := only(seen, func(s stub.Seen) bool { return s.Header.Get("X-Team") == fmt.Sprint(tenant) })
					assertWithinShare(t, own, ofHost)
					assertWithinShare(t, only(own, isRoute), ofRoute)
				}
				for _, began := range pauses {
					assert.Empty(t, only(seen, func(s stub.Seen) bool { return s.At.After(began) && s.At.Sub(began) < time.Second }), "sent in a pause")
				}
			})
		})
	}
}

func TestRouteKeepsItsRateWhenTheHostsFleetDelaysARequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, host := new(store), stub.NewHost(stub.Status(200))
		work(limiter.New(stub.Status(200), shared(s), rate(2, 1)), 1, 1) // the next free turn is at 500 ms
		rt := resilienthttp.New(host, limited(shared(s), rate(2, 1)), onRoute(func(c *limiter.Config) { c.Rate, c.Fleet.Store = 1, nil }))
		for range 2 {
			require.NoError(t, stub.Get(t.Context(), rt, routeURL).Err)
		}
		assertWithinRate(t, host.Seen(), 1, 1)
	})
}

func TestRetryWaitsOutAPauseThatBeganWhileItWaitedForTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.After(1500*ms, stub.Status(429, "Retry-After", "3")), stub.Status(503), stub.Status(200))
		rt := whole(host, nil, follow, rate(1, 1))
		go stub.Get(t.Context(), rt, stub.URL)
		synctest.Wait()
		assert.Equal(t, http.StatusOK, stub.Get(t.Context(), rt, stub.URL).Status, "it fails at 1 s, and has a token for its retry at 2 s")
		time.Sleep(time.Minute)
		seen := host.Seen()
		assert.Equal(t, 4500*ms, seen[2].At.Sub(seen[0].At))
	})
}

func TestRetryThatWaitsForItsQuotaKeepsNobodyFromTheRoute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Status(503, "RateLimit", `"a";r=0;t=8`), stub.Status(200))
		rt := resilienthttp.New(host, limited(follow), onRoute(rate(1, 1)))
		go stub.Get(t.Context(), rt, routeURL, "Api-Key", "a")
		time.Sleep(2 * time.Second)
		assert.Zero(t, stub.Get(t.Context(), rt, routeURL, "Api-Key", "b").Took)
	})
}

func TestRetryThatWaitsForItsShareKeepsNoOtherTenantFromTheRoute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Status(503), stub.Status(200))
		rt := resilienthttp.New(host, byTenant(windows(per(2, 10*time.Second)...)), onRoute(func(c *limiter.Config) { c.Rate, c.Windows = 1, nil }))
		go stub.Get(t.Context(), rt, routeURL, "X-Tenant", "a")
		time.Sleep(3 * time.Second)
		assert.Zero(t, stub.Get(t.Context(), rt, routeURL, "X-Tenant", "b").Took)
	})
}

func TestAttemptThatLeavesTheHostsLineHandsOnItsTurnAtTheRoute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(store)
		work(limiter.New(stub.Status(200), shared(s), rate(0.5, 2)), 1, 2) // the next free turn is at 2 s
		rt := resilienthttp.New(stub.Status(200), limited(shared(s), rate(0.5, 2)),
			onRoute(func(c *limiter.Config) { *c = limiter.Config{Rate: 0.1, MaxWait: time.Minute} }))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		time.AfterFunc(time.Second, cancel)
		require.ErrorIs(t, stub.Get(ctx, rt, routeURL).Err, context.Canceled)
		assert.Equal(t, time.Second, stub.Get(t.Context(), rt, routeURL).Took)
	})
}

// With a Burst of 1, the route loses the time for which the host delays each attempt. If
// it went on admitting calls at its full rate, they would pile up in the host's slots.
func TestFloodedRouteLeavesTheHostItsSlotsAndItsRate(t *testing.T) {
	for name, fleet := range map[string]bool{"in one process": false, "in a fleet": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				host := stub.NewHost(stub.Status(200))
				rt := resilienthttp.New(host, limited(rate(50, 1), maxWait(time.Second)), resilienthttp.WithDefault(func(p *policy) {
					if p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = 10, 0; fleet {
						p.Limiter.Fleet.Store = &store{latency: ms}
					}
				}), onRoute(func(c *limiter.Config) { c.Rate, c.Fleet.Store = 20, nil }))
				go offer(stub.Func(func(r *http.Request) (*http.Response, error) {
					return rt.RoundTrip(stub.Request(r.Context(), http.MethodGet, routeURL, ""))
				}), 60, 10*time.Second)
				assert.Equal(t, 270, count(offer(rt, 27, 10*time.Second), answered))
				time.Sleep(time.Minute)
				assert.Greater(t, host.Count()-270, 150, "of about 200")
			})
		})
	}
}

func TestCallWaitsForRetriesOnlyWhileTheyAreInLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Status(503))
		rt := whole(host, nil, rate(0.125, 3), maxWait(time.Minute))
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(2*time.Second, cancel)
		go stub.Together(3, func(int) stub.Result { return stub.Get(ctx, rt, stub.URL) }) // their retries would go at 8, 16 and 24 s
		time.Sleep(time.Second)
		host.Play(stub.Status(200))
		assert.Equal(t, 7*time.Second, stub.Get(t.Context(), rt, stub.URL).Took)
	})
}

func TestWaitingRetryGetsTheTurnThatAnotherGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Status(200), stub.Status(503), stub.After(time.Second, stub.Status(503)), stub.Status(200))
		rt := resilienthttp.New(host, limited(windows(per(3, 5*time.Second)...)), onRoute(func(c *limiter.Config) { c.Rate, c.Burst, c.Windows = 0.125, 3, nil }))
		work(rt, 1, 1)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(2*time.Second, cancel)
		go stub.Get(ctx, rt, routeURL) // its retry holds the route's last token, and waits for the host's window
		synctest.Wait()
		assert.Equal(t, 5*time.Second, stub.Get(t.Context(), rt, routeURL).Took, "the route's next token comes at 8 s")
	})
}

func TestCallBehindRetriesGetsATurnThatTheyGiveUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Status(200), stub.Status(200), stub.After(time.Second, stub.Status(503)), stub.Status(503), stub.Status(503), stub.Status(200))
		rt := resilienthttp.New(host, limited(windows(per(5, 10*time.Second)...), maxWait(time.Minute)), onRoute(func(c *limiter.Config) { c.Rate, c.Burst, c.Windows = 0.05, 5, nil }))
		work(rt, 1, 2)
		go stub.Get(t.Context(), rt, routeURL) // its retry waits in the route's line
		synctest.Wait()
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(6*time.Second, cancel)
		go stub.Together(2, func(int) stub.Result { return stub.Get(ctx, rt, routeURL) }) // their retries hold the route's last two tokens
		time.Sleep(5 * time.Second)
		assert.Equal(t, 5*time.Second, stub.Get(t.Context(), rt, routeURL).Took, "the host has room at 10 s, and the route's next token comes at 20 s")
	})
}

// The retry waits from 5 s to 10 s for a token, and then finds a pause that began at 7 s.
func TestRetryThatLosesItsTurnToAPauseKeepsToMaxWait(t *testing.T) {
	for name, tc := range map[string]struct {
		pause string
		fleet bool
		rival bool
	}{
		"the pause lasts until 15 s":        {pause: "8"},
		"another caller takes the token":    {pause: "4", rival: true},
		"the fleet's next turn is for 15 s": {pause: "4", fleet: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				host := stub.NewHost(stub.After(7*time.Second, stub.Status(429, "Retry-After", tc.pause)), stub.Status(503), stub.Status(200))
				rt := whole(host, nil, follow, rate(0.2, 1), maxWait(7*time.Second), func(c *limiter.Config) {
					if tc.fleet {
						c.Fleet.Store = new(store)
					}
				})
				go stub.Get(resilienthttp.WithMaxAttempts(t.Context(), 1), rt, stub.URL)
				if tc.rival {
					time.AfterFunc(10500*ms, func() { stub.Get(t.Context(), rt, stub.URL, "Api-Key", "b") })
				}
				time.Sleep(5 * time.Second)
				got := stub.Get(t.Context(), rt, stub.URL)
				assert.Equal(t, http.StatusServiceUnavailable, got.Status)
				assert.Less(t, got.Took, 7*time.Second)
			})
		})
	}
}

func TestShareThatShrinksWastesNoTurnOfTheFleet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := resilienthttp.New(stub.Status(200), byTenant(shared(&store{latency: 40 * ms}), windows(hourly(10)...)))
		require.Equal(t, 4, callsAs(rt, "a", 4))
		for range 3 {
			require.NoError(t, callAs(rt, "b").Err)
		}
		go callAs(rt, "b") // once this is sent, at 40 ms, the share of "a" falls from 5 to 4
		time.Sleep(20 * ms)
		time.AfterFunc(40*ms, func() { callAs(rt, "a") }) // applies the new share
		assert.NoError(t, callAs(rt, "a").Err, "its turn is booked from 40 to 80 ms")
	})
}
