package limiter_test

import (
	"context"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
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
	"github.com/resilienthttp/resilienthttp/transport"
)

func rate(perSecond float64, burst int) func(*limiter.Config) {
	return func(c *limiter.Config) { c.Rate, c.Burst = perSecond, burst }
}

func maxWait(d time.Duration) func(*limiter.Config) { return func(c *limiter.Config) { c.MaxWait = d } }

func windows(all ...limiter.Window) func(*limiter.Config) {
	return func(c *limiter.Config) { c.Windows = all }
}

// whole is the whole stack, with its limiter edited.
func whole(next http.RoundTripper, observer transport.Observer, edits ...func(*limiter.Config)) http.RoundTripper {
	return resilienthttp.New(next, resilienthttp.WithObserver(observer), limited(edits...))
}

func limited(edits ...func(*limiter.Config)) resilienthttp.Option {
	return resilienthttp.WithDefault(func(p *policy) {
		p.Fallback.Disabled = true
		for _, edit := range edits {
			edit(&p.Limiter)
		}
	})
}

// assertWithinRate checks every span between two requests.
func assertWithinRate(t *testing.T, seen []stub.Seen, perSecond float64, burst int) {
	t.Helper()
	require.NotEmpty(t, seen)
	tokens, last := float64(burst), seen[0].At
	for i, s := range seen {
		tokens, last = min(tokens+s.At.Sub(last).Seconds()*perSecond, float64(burst))-1, s.At
		require.GreaterOrEqual(t, tokens, -0.001, "request %d is over the rate", i)
	}
}

func TestBurstGoesAtOnceAndTheRestInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events stub.Events
		rt := whole(stub.Status(200), &events, rate(10, 3))
		var wg sync.WaitGroup
		for i := range 8 {
			wg.Go(func() {
				assert.Equal(t, time.Duration(max(i-2, 0))*100*ms, stub.Get(t.Context(), rt, stub.URL).Took.Round(ms))
			})
			synctest.Wait()
		}
		wg.Wait()
		paced := events.Of(transport.KindPaced)
		require.GreaterOrEqual(t, len(paced), 5)
		assert.Equal(t, transport.ReasonRateLimited, paced[0].Reason)
		assert.Equal(t, 100*ms, paced[0].Duration.Round(ms))
	})
}

func TestBurstIsOneSecondsWorth(t *testing.T) {
	for perSecond, burst := range map[float64]int{0.1: 1, 7: 7, 7.9: 7} {
		synctest.Test(t, func(t *testing.T) {
			assert.Equal(t, burst, work(limiter.New(stub.Status(200), rate(perSecond, 0), maxWait(0)), 4, 20))
		})
	}
}

func TestLateTurnIsRefusedAtOnceAndSpendsNothing(t *testing.T) {
	for name, tc := range map[string]struct{ maxWait, deadline time.Duration }{
		"after the deadline": {time.Hour, time.Second},
		"at the deadline":    {time.Hour, time.Minute},
		"after MaxWait":      {59 * time.Second, time.Hour},
		"a MaxWait of 0":     {0, time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rt := limiter.New(stub.Status(200), rate(1.0/60, 1), maxWait(tc.maxWait))
				stub.Get(t.Context(), rt, stub.URL)
				for range 10 {
					requireRefused(t, stub.GetWithin(tc.deadline, rt, stub.URL), time.Minute)
				}
				time.Sleep(time.Minute)
				assert.Equal(t, http.StatusOK, stub.GetWithin(ms, rt, stub.URL).Status)
			})
		})
	}
}

func TestRefusalCountsThoseAlreadyWaiting(t *testing.T) {
	for name, limit := range map[string]func(*limiter.Config){"rate": rate(1, 1), "window": windows(limiter.Window{Count: 1, Per: time.Second})} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rt := limiter.New(stub.Status(200), limit)
				for range 10 {
					go stub.Get(t.Context(), rt, stub.URL)
				}
				synctest.Wait()
				requireRefused(t, stub.GetWithin(5*time.Second, rt, stub.URL), 10*time.Second)
			})
		})
	}
}

type closeCounter struct {
	io.Reader
	closed int
}

func (c *closeCounter) Close() error {
	c.closed++
	return nil
}

func TestRefusalClosesTheBodyOnce(t *testing.T) {
	rt := limiter.New(stub.Status(200), rate(0.001, 1))
	stub.Get(t.Context(), rt, stub.URL)
	req, body := stub.Request(t.Context(), http.MethodPost, stub.URL, "x"), &closeCounter{Reader: strings.NewReader("x")}
	req.Body = body
	require.ErrorIs(t, stub.Do(rt, req).Err, limiter.ErrLimited)
	assert.Equal(t, 1, body.closed)
}

func TestCancelledWaitersLeaveAtOnceAndDelayNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt, cause := limiter.New(stub.Status(200), rate(10, 1)), errors.New("enough")
		stub.Get(t.Context(), rt, stub.URL)
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(ms, func() { cancel(cause) })
		for _, r := range stub.Together(299, func(int) stub.Result { return stub.Get(ctx, rt, stub.URL) }) {
			require.ErrorIs(t, r.Err, cause)
			require.Equal(t, ms, r.Took)
		}
		assert.Equal(t, 99*ms, stub.Get(t.Context(), rt, stub.URL).Took.Round(ms))
	})
}

func TestRetriesKeepToTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(slices.Repeat([]stub.Func{stub.Status(429), stub.Status(429), stub.Status(200)}, 30)...)
		work(whole(host, nil, rate(5, 5)), 10, 30)
		assert.Greater(t, host.Count(), 45)
		assertWithinRate(t, host.Seen(), 5, 5)
	})
}

func TestCallsThatLeaveAQueueTogetherKeepToTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recovered := time.Now().Add(4 * time.Second)
		host := stub.NewHost(func(req *http.Request) (*http.Response, error) {
			return stub.After(time.Until(recovered), stub.Status(200))(req)
		})
		assert.Equal(t, 600, work(whole(host, nil, rate(100, 10)), 600, 600))
		assertWithinRate(t, host.Seen(), 100, 10)
	})
}

func TestAllLimitsHoldTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Status(200))
		rt := limiter.New(host, rate(20, 1), windows(limiter.Window{Count: 10, Per: time.Second}, limiter.Window{Count: 25, Per: 10 * time.Second}))
		require.Equal(t, 26, work(rt, 4, 26))
		seen := host.Seen()
		assertWithinRate(t, seen, 20, 1)
		assert.Equal(t, time.Second, seen[10].At.Sub(seen[0].At).Round(ms))
		assert.InDelta(t, 10.08, seen[25].At.Sub(seen[0].At).Seconds(), 0.09)
	})
}

// A window is compared with an exact log of the requests that it has let through.
func TestWindowErrsOnlyByFreeingAPlaceASixtiethLate(t *testing.T) {
	for seed := range short.Or[uint64](40, 2) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dice := rand.New(rand.NewPCG(seed, 0))
				w := limiter.Window{Count: 1 + dice.IntN(1<<dice.IntN(9)), Per: time.Duration(1+dice.IntN(3600)) * time.Second}
				rt := limiter.New(stub.Status(200), windows(w), maxWait(0))
				var log []time.Time
				within := func(span time.Duration) int {
					i, _ := slices.BinarySearchFunc(log, time.Now().Add(1-span), time.Time.Compare)
					return len(log) - i
				}
				for range 1500 {
					pace := []float64{0, 0.1, 0.3, 1.5}[dice.IntN(4)] // bursts and lulls, at twice the limit in all
					time.Sleep(time.Duration(dice.ExpFloat64() * pace * float64(w.Per) / float64(w.Count)))
					if stub.Get(t.Context(), rt, stub.URL).Err == nil {
						log = append(log, time.Now())
						require.LessOrEqual(t, within(w.Per), w.Count, "admitted too many")
					} else {
						require.GreaterOrEqual(t, within(w.Per+w.Per/60), w.Count, "refused with room to spare")
					}
				}
				assert.Less(t, len(log), 1500, "the limit was never reached")
			})
		})
	}
}

func TestExtremeLimitsDoNotWrap(t *testing.T) {
	for name, tc := range map[string]struct {
		limit    func(*limiter.Config)
		answered int
	}{
		"a tiny rate":   {rate(math.SmallestNonzeroFloat64, 0), 1},
		"a huge rate":   {rate(math.MaxFloat64, 0), 5},
		"a huge burst":  {rate(1, math.MaxInt), 5},
		"a huge window": {windows(limiter.Window{Count: 2, Per: math.MaxInt64}), 2},
		"a huge count":  {windows(limiter.Window{Count: math.MaxInt, Per: time.Hour}), 5},
		"a huge share": {func(c *limiter.Config) {
			c.Windows, c.Fleet = hourly(math.MaxInt), limiter.Fleet{Store: &store{fault: hangs}, LocalShare: 1}
		}, 5},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				assert.Equal(t, tc.answered, work(limiter.New(stub.Status(200), tc.limit, maxWait(math.MaxInt64)), 1, 5))
			})
		})
	}
}

func TestBadConfigNamesTheField(t *testing.T) {
	for want, edit := range map[string]func(*limiter.Config){
		"Limiter.Rate is -1, must be finite and at least 0":    rate(-1, 0),
		"Limiter.Burst is -1, must be at least 0":              rate(1, -1),
		"Limiter.Windows[0].Count is 0, must be at least 1":    windows(limiter.Window{Per: time.Second}),
		"Limiter.Windows[0].Per is 60ns, must be at least 1ms": windows(limiter.Window{Count: 1, Per: 60}),
		"Limiter.Fleet.LocalShare is 25, must be from 0 to 1":  func(c *limiter.Config) { c.Fleet.LocalShare = 25 },
	} {
		assert.PanicsWithError(t, "resilienthttp: "+want, func() { limiter.New(nil, edit) })
	}
}

func TestObserverThatPanicsOnAWaitLeaksNoTurn(t *testing.T) {
	for name, edits := range map[string][]func(*limiter.Config){
		"a rate": {rate(1, 1)}, "a quota": {follow}, "a fleet": {rate(1, 1), shared(new(store))},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rt := whole(spent(1), transport.ObserverFunc(func(e transport.Event) {
					if e.Kind == transport.KindPaced {
						panic("boom")
					}
				}), edits...)
				stub.Get(t.Context(), rt, stub.URL)
				assert.Panics(t, func() { stub.Get(t.Context(), rt, stub.URL) })
				time.Sleep(2 * time.Second)
				assert.Equal(t, http.StatusOK, stub.GetWithin(ms, rt, stub.URL).Status)
			})
		})
	}
}

func TestCallThatIsNeverSentSpendsNothing(t *testing.T) {
	for name, limit := range map[string]func(*limiter.Config){"a window": windows(hourly(10)...), "a slow bucket": rate(0.001, 10)} {
		for fate, queue := range map[string]int{"refused by the bulkhead": 0, "cancelled in its queue": 100} {
			t.Run(name+"/"+fate, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					host := stub.NewHost(stub.After(time.Second, stub.Status(200)))
					rt := resilienthttp.New(host, resilienthttp.WithDefault(func(p *policy) {
						p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue, p.Fallback.Disabled = 1, queue, true
						limit(&p.Limiter)
					}))
					go stub.Get(t.Context(), rt, stub.URL)
					synctest.Wait()
					ctx, cancel := context.WithCancel(t.Context())
					time.AfterFunc(ms, cancel)
					stub.Together(20, func(int) stub.Result { return stub.Get(ctx, rt, stub.URL) })
					time.Sleep(2 * time.Second)
					require.Equal(t, 1, host.Count())
					assert.Equal(t, 9, work(rt, 1, 20))
				})
			})
		}
	}
}

func TestFullBulkheadRefusesWaitersOnlyAsTheirTurnsCome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.After(250*ms, stub.Status(200)), stub.Status(200))
		rt := resilienthttp.New(host, resilienthttp.WithDefault(func(p *policy) {
			p.Limiter.Rate, p.Limiter.Burst = 10, 1
			p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue, p.Fallback.Disabled = 1, 0, true
		}))
		assert.Equal(t, 18, work(rt, 20, 20))
	})
}

func TestRateAddsOneAllocationToACall(t *testing.T) {
	allocs := func(rt http.RoundTripper) float64 {
		return testing.AllocsPerRun(200, func() { stub.Get(t.Context(), rt, stub.URL) })
	}
	assert.InDelta(t, allocs(limiter.New(stub.Status(200))), allocs(limiter.New(stub.Status(200), rate(1e9, 0))), 1)
}
