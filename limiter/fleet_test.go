package limiter_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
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

func shared(s limiter.Store) func(*limiter.Config) {
	return func(c *limiter.Config) { c.Fleet.Store = s }
}

// offer makes calls at an even pace, whatever the answers.
func offer(rt http.RoundTripper, perSecond int, length time.Duration) []stub.Result {
	results := make([]stub.Result, int(length.Seconds()*float64(perSecond)))
	var wg sync.WaitGroup
	start := time.Now()
	for i := range results {
		time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / time.Duration(perSecond))))
		wg.Go(func() { results[i] = stub.GetWithin(time.Minute, rt, stub.URL) })
	}
	wg.Wait()
	return results
}

func count(results []stub.Result, is func(stub.Result) bool) (n int) {
	for _, r := range results {
		if is(r) {
			n++
		}
	}
	return n
}

func answered(r stub.Result) bool { return r.Status == http.StatusOK }

func TestFleetUsesItsLimitAndNoMore(t *testing.T) {
	short.Skip(t, "makes thousands of calls")
	const limit, length = 200, 5 * time.Second
	for _, tc := range []struct {
		name    string
		offered []int
		burst   int
		maxWait time.Duration
		latency time.Duration
		least   int // for each replica, in calls a second
	}{
		{"even load", []int{150, 150, 150, 150}, 20, time.Second, ms, 45},
		{"nine calls in ten from one replica", []int{540, 20, 20, 20}, 20, time.Second, ms, 20},
		{"a burst of 1", []int{150, 150, 150, 150}, 1, time.Second, ms, 45},
		{"calls that never wait", []int{150, 150, 150, 150}, 20, 0, ms, 30},
		{"calls that never wait, and a small burst", []int{300, 300}, 2, 0, ms, 30},
		{"one replica, far from the store", []int{600}, 20, time.Second, 30 * ms, 190},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, host, end := &store{latency: tc.latency}, stub.NewHost(stub.Status(200)), time.Now().Add(length)
				var wg sync.WaitGroup
				for _, offered := range tc.offered {
					wg.Go(func() {
						results := offer(whole(host, nil, shared(s), rate(limit, tc.burst), maxWait(tc.maxWait)), offered, length)
						assert.GreaterOrEqual(t, count(results, answered), tc.least*5)
						assert.Zero(t, count(results, func(r stub.Result) bool { return r.Took > tc.maxWait+3*tc.latency }))
						assert.Zero(t, count(results, func(r stub.Result) bool { return !answered(r) && !errors.Is(r.Err, limiter.ErrLimited) }))
					})
				}
				wg.Wait()

				slack := 0
				if tc.maxWait == 0 {
					slack = limit / 20 // turns booked for calls to come are used up to 50 ms late
				}
				seen := host.Seen()
				assertWithinRate(t, seen, limit, tc.burst+slack)
				require.Greater(t, len(seen), limit*5*95/100)
				assert.True(t, seen[limit*5*95/100].At.Before(end), "under 95% of the limit")
				if tc.maxWait > 0 || tc.burst > 2 { // or there is nothing to batch
					assert.Less(t, int(s.trips.Load()), len(seen))
				}
				t.Logf("%d requests, %d round trips", len(seen), s.trips.Load())
			})
		})
	}
}

func TestFleetCountsRetriesAndHedges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent atomic.Int64
		var events stub.Events
		s, host := new(store), stub.NewHost(func(req *http.Request) (*http.Response, error) {
			switch sent.Add(1) % 10 {
			case 0:
				return stub.Status(429)(req)
			case 5:
				return stub.After(time.Second, stub.Status(200))(req)
			}
			return stub.Status(200)(req)
		})
		stub.Together(2, func(int) stub.Result {
			work(resilienthttp.New(host, resilienthttp.WithObserver(&events), resilienthttp.WithDefault(func(p *policy) {
				p.Limiter.Rate, p.Limiter.Burst, p.Limiter.Fleet.Store = 20, 2, s
				p.Retry.Hedge.Enabled, p.Retry.Hedge.Delay = true, 500*ms
			})), 2, 100)
			return stub.Result{}
		})
		assert.NotEmpty(t, events.Of(transport.KindRetry))
		assert.Contains(t, events.Reasons(transport.KindHedge), transport.ReasonWon)
		assertWithinRate(t, host.Seen(), 20, 2)
	})
}

func TestRefusalsCostNoRoundTrip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(store)
		replica := func() http.RoundTripper { return limiter.New(stub.Status(200), shared(s), rate(1.0/60, 1)) }
		first, second := replica(), replica()
		stub.Get(t.Context(), first, stub.URL)
		for range 100 {
			requireRefused(t, stub.Get(t.Context(), first, stub.URL), time.Minute)
			requireRefused(t, stub.Get(t.Context(), second, stub.URL), time.Minute)
		}
		assert.EqualValues(t, 2, s.trips.Load())
	})
}

func TestCallsThatNeverWaitStillWaitForTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{latency: 5 * ms}
		assert.Equal(t, 50, work(whole(stub.Status(200), nil, shared(s), rate(1, 50), maxWait(0)), 80, 80))
		assert.LessOrEqual(t, s.trips.Load(), int64(2))
	})
}

func TestTurnBeyondMaxAheadIsWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(store)
		replica := func() http.RoundTripper {
			return limiter.New(stub.Status(200), shared(s), rate(1.0/600, 1), maxWait(time.Hour))
		}
		stub.Get(t.Context(), replica(), stub.URL)
		assert.Equal(t, 10*time.Minute, stub.Get(t.Context(), replica(), stub.URL).Took.Round(ms))
		assert.EqualValues(t, 3, s.trips.Load())
	})
}

func TestCancelledWaitersDoNotBlockTheFleet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(store)
		replica := func() http.RoundTripper {
			return whole(stub.Status(200), nil, shared(s), rate(10, 1), windows(hourly(1000)...))
		}
		first, second := replica(), replica()
		for range 5 {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(ms, cancel)
			stub.Together(250, func(int) stub.Result { return stub.Get(ctx, first, stub.URL) })
		}
		assert.Equal(t, 195*ms, stub.Get(t.Context(), second, stub.URL).Took, "one turn was booked for them")

		trips := s.trips.Load()
		assert.Equal(t, 100*ms, stub.Get(t.Context(), first, stub.URL).Took, "and it has lapsed")
		assert.Equal(t, trips+1, s.trips.Load())
	})
}

func TestWaitingForTheFleetHoldsFewSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Status(200))
		rt := resilienthttp.New(host, resilienthttp.WithDefault(func(p *policy) {
			p.Limiter.Rate, p.Limiter.Burst, p.Limiter.Fleet.Store = 10, 1, new(store)
			p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue, p.Fallback.Disabled = 3, 0, true
		}))
		for range 5 { // retries must leave the count of reservations as it was
			host.Play(stub.Status(429), stub.Status(200))
			require.Equal(t, 1, work(rt, 1, 1))
		}
		assert.Equal(t, 40, count(offer(rt, 40, time.Second), answered))
	})
}

func TestFailingStoreIsBypassedUntilItResumes(t *testing.T) {
	for reason, fault := range map[transport.Reason]func(context.Context) error{
		transport.ReasonTimeout:    hangs,
		transport.ReasonConnection: fails(syscall.ECONNREFUSED),
		transport.ReasonDenied:     fails(fmt.Errorf("%w: WRONGPASS", limiter.ErrDenied)),
		transport.ReasonError:      fails(errors.New("OOM")),
	} {
		t.Run(string(reason), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var events stub.Events
				s := &store{fault: fault}
				rt := whole(stub.Status(200), &events, shared(s), rate(100, 20))

				results := offer(rt, 20, 10*time.Second)
				assert.Equal(t, 200, count(results, answered))
				assert.LessOrEqual(t, count(results, func(r stub.Result) bool { return r.Took > 0 }), 14, "one probe a second")
				assert.Zero(t, count(results, func(r stub.Result) bool { return r.Took > 50*ms }))
				assert.Len(t, events.Of(transport.KindFleetBypassed), 200)

				start := time.Now()
				work(rt, 10, 255)
				assert.InDelta(t, 10, time.Since(start).Seconds(), 0.3, "a quarter of the rate")

				s.set(nil)
				offer(rt, 20, 2100*ms)
				start = time.Now()
				work(rt, 10, 220)
				assert.InDelta(t, 2, time.Since(start).Seconds(), 0.1, "the whole rate")
				assert.Equal(t, []transport.Reason{reason, transport.ReasonResumed}, events.Reasons(transport.KindFleet))
			})
		})
	}
}

func TestLocalShareAppliesToWindows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := limiter.New(stub.Status(200), windows(limiter.Window{Count: 100, Per: time.Hour}), func(c *limiter.Config) {
			c.Fleet = limiter.Fleet{Store: &store{fault: hangs}, LocalShare: 0.1}
		})
		assert.Equal(t, 10, work(rt, 1, 50))
	})
}

func TestStrictFleetRefusesWhileTheStoreFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events stub.Events
		s, host := &store{fault: hangs}, stub.NewHost(stub.Status(200))
		rt := whole(host, &events, shared(s), rate(100, 100), strict)
		for _, r := range offer(rt, 100, time.Second) {
			require.ErrorIs(t, r.Err, limiter.ErrLimited)
			require.ErrorContains(t, r.Err, "the fleet's store is failing (timeout)")
			require.LessOrEqual(t, r.Took, 500*ms)
		}
		assert.Zero(t, host.Count())
		assert.Contains(t, events.Reasons(transport.KindRefusal), transport.ReasonFleetDown)

		s.set(nil)
		time.Sleep(2 * time.Second)
		start := time.Now()
		assert.Equal(t, 100, work(rt, 1, 100))
		assert.Zero(t, time.Since(start), "no share holds calls back")
	})
}

func TestStrictFleetWaitsLongerForTheStoreButNotPastTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{latency: 400 * ms}
		rt := limiter.New(stub.Status(200), shared(storeFunc(func(ctx context.Context, b limiter.Booking) ([]time.Duration, time.Duration, error) {
			if deadline, _ := ctx.Deadline(); time.Until(deadline) < s.latency {
				return nil, 0, hangs(ctx)
			}
			return s.Book(ctx, b)
		})), rate(100, 100), strict)
		assert.NoError(t, stub.Get(t.Context(), rt, stub.URL).Err)
		assert.Equal(t, 200*ms, stub.GetWithin(200*ms, rt, stub.URL).Took)
	})
}

func TestBookingsKeepToTheirBounds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{latency: ms}
		rt := limiter.New(stub.Status(200), rate(1e5, 0), maxWait(time.Hour), shared(storeFunc(func(ctx context.Context, b limiter.Booking) ([]time.Duration, time.Duration, error) {
			assert.LessOrEqual(t, b.Count, 256)
			assert.LessOrEqual(t, b.Within, limiter.MaxAhead)
			return s.Book(ctx, b)
		})))
		stub.Together(600, func(int) stub.Result { return stub.GetWithin(time.Hour, rt, stub.URL) })
	})
}

func TestLongWaitForAWindowIsNotExpectedForEachTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := limiter.New(stub.Status(200), shared(new(store)), windows(per(10, 20*time.Second)...))
		work(rt, 1, 10)
		assert.Equal(t, 10, count(offer(rt, 10, time.Second), answered))
	})
}

func TestStoreThatPanicsBlocksNoLaterCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{fault: func(context.Context) error { panic("boom") }}
		rt := whole(stub.Status(200), nil, shared(s), rate(1, 1))
		assert.Panics(t, func() { stub.Get(t.Context(), rt, stub.URL) })
		s.set(nil)
		assert.Equal(t, http.StatusOK, stub.GetWithin(ms, rt, stub.URL).Status)
	})
}

func TestUserCodeMayCallThroughTheSameClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var rt http.RoundTripper
		var inObserver, inKey atomic.Bool
		host := stub.NewHost(stub.Status(200))
		observer := transport.ObserverFunc(func(e transport.Event) {
			if e.Kind == transport.KindFleet && !inObserver.Swap(true) {
				assert.NoError(t, stub.Get(t.Context(), rt, stub.URL).Err)
			}
		})
		rt = whole(host, observer, shared(&store{fault: hangs}), rate(100, 100), follow, func(c *limiter.Config) {
			c.QuotaKey = func(*http.Request) string {
				if !inKey.Swap(true) {
					assert.NoError(t, stub.Get(t.Context(), rt, stub.URL).Err)
				}
				return ""
			}
		})
		assert.Less(t, stub.Get(t.Context(), rt, stub.URL).Took, time.Second)
		assert.Equal(t, 3, host.Count())
	})
}

func TestTurnIsUsedNoLaterThanAWindowAllowsFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Status(200))
		rt := limiter.New(host, shared(new(store)), windows(per(1, time.Second)...))
		work(rt, 1, 1)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(ms, cancel)
		stub.Get(ctx, rt, stub.URL) // leaves its turn behind
		time.Sleep(1050 * ms)
		work(rt, 1, 2)
		assert.Equal(t, 1, mostIn(host.Seen(), time.Second))
	})
}

func TestEmptyBucketIsAskedAgainForItsNextToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := limiter.New(stub.Status(200), shared(new(store)), rate(1, 100))
		work(rt, 1, 100)
		assert.Equal(t, time.Second, stub.Get(t.Context(), rt, stub.URL).Took)
	})
}

func TestCallsBeyondTheWholeLimitDoNotWaitForTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := limiter.New(stub.Status(200), shared(&store{latency: 10 * ms}), windows(hourly(10)...))
		work(rt, 1, 1)
		results := stub.Together(30, func(int) stub.Result { return stub.Get(t.Context(), rt, stub.URL) })
		assert.Equal(t, 20, count(results, func(r stub.Result) bool { return r.Took == 0 }))
	})
}

func TestRetryInAFleetHasTheWholeMaxWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, ok := new(store), stub.Status(200)
		ours := whole(stub.NewHost(ok, ok, stub.After(10*ms, stub.Status(429)), ok), nil, shared(s), rate(0.5, 1), maxWait(4500*ms))
		work(ours, 1, 1)
		time.AfterFunc(4001*ms, func() { work(limiter.New(ok, shared(s), rate(0.5, 1)), 1, 1) })
		assert.Equal(t, 2, work(ours, 2, 2), "the second goes at 4 s, and its retry at 8 s")
	})
}

func TestStrictRefusalNamesTheStoreHoweverMuchWasSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(store)
		rt := limiter.New(stub.Status(200), shared(s), windows(hourly(100)...), strict)
		work(rt, 1, 50)
		s.set(fails(syscall.ECONNREFUSED))
		assert.ErrorContains(t, stub.Get(t.Context(), rt, stub.URL).Err, "the fleet's store is failing")
	})
}

func TestImpatientCallDoesNotMakeTheStoreFail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events stub.Events
		stub.GetWithin(ms, whole(stub.Status(200), &events, rate(100, 100), shared(storeFunc(func(ctx context.Context, _ limiter.Booking) ([]time.Duration, time.Duration, error) {
			stub.Sleep(ctx, 10*ms)
			return []time.Duration{0}, 0, ctx.Err()
		}))), stub.URL)
		assert.Empty(t, events.Of(transport.KindFleet))
	})
}

func TestLineAtAnEmptyBucketIsForecastByTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := limiter.New(stub.Status(200), shared(&store{latency: ms}), rate(1, 100), maxWait(5500*ms))
		work(rt, 1, 100)
		results := stub.Together(20, func(int) stub.Result { return stub.Get(t.Context(), rt, stub.URL) })
		assert.Equal(t, 5, count(results, answered))
		assert.Equal(t, 15, count(results, func(r stub.Result) bool { return r.Took == 0 }), "the rest are refused at once")
	})
}

func TestBookingLosesNoPartOfASlowBucketsToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := limiter.New(stub.Status(200), shared(new(store)), rate(0.05, 2))
		work(rt, 1, 1)
		time.Sleep(15 * time.Second)
		work(rt, 1, 1)
		assert.Equal(t, 5*time.Second, stub.Get(t.Context(), rt, stub.URL).Took)
	})
}
