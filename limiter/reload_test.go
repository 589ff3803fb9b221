package limiter_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
)

// swapper is a client that is made for its first Config, and reloaded for each later one.
type swapper struct{ rt *resilienthttp.Transport }

func (s *swapper) swap(t *testing.T, cfg limiter.Config, base http.RoundTripper) http.RoundTripper {
	t.Helper()
	option := limited(func(c *limiter.Config) { *c = cfg })
	if s.rt == nil {
		s.rt = resilienthttp.New(base, option)
	} else {
		assert.NoError(t, s.rt.Reload(option))
	}
	return s.rt
}

func answers(rt http.RoundTripper) bool {
	return stub.GetWithin(time.Hour, rt, stub.URL).Status == http.StatusOK
}

// answersOf20 makes 20 calls, one after another, and counts those that get through.
func answersOf20(rt http.RoundTripper) (n int) {
	for range 20 {
		if answers(rt) {
			n++
		}
	}
	return n
}

func TestReloadKeepsWhatIsSpent(t *testing.T) {
	ok := stub.Status(http.StatusOK)
	perMinute := func(counts ...int) (c limiter.Config) {
		for _, n := range counts {
			c.Windows = append(c.Windows, limiter.Window{Count: n, Per: time.Minute})
		}
		return c
	}
	storeDown := func(c limiter.Config, strict bool) limiter.Config {
		down := storeFunc(func(context.Context, limiter.Booking) ([]time.Duration, time.Duration, error) {
			return nil, 0, errors.New("down")
		})
		c.Fleet, c.MaxWait = limiter.Fleet{Store: down, LocalShare: 0.5, Strict: strict}, 10*time.Second
		return c
	}
	// Each row makes 4 calls under its first Config, swaps through the others, and sleeps.
	for name, tt := range map[string]struct {
		configs []limiter.Config
		sleep   time.Duration
		want    int
	}{
		"the same rate keeps its tokens":         {[]limiter.Config{{Rate: 1, Burst: 5}, {Rate: 1, Burst: 5}}, 0, 1},
		"a higher rate refills faster":           {[]limiter.Config{{Rate: 1, Burst: 5}, {Rate: 3, Burst: 5}}, time.Second, 4},
		"a larger burst adds no tokens":          {[]limiter.Config{{Rate: 1, Burst: 5}, {Rate: 1, Burst: 9}}, 0, 1},
		"a larger burst fills in time":           {[]limiter.Config{{Rate: 1, Burst: 5}, {Rate: 1, Burst: 9}}, time.Minute, 9},
		"a smaller burst caps the tokens":        {[]limiter.Config{{Rate: 1, Burst: 9}, {Rate: 1, Burst: 2}}, 0, 2},
		"a removed rate no longer holds":         {[]limiter.Config{{Rate: 1, Burst: 5}, perMinute(7)}, 0, 7},
		"off and on refunds nothing":             {[]limiter.Config{{Rate: 1, Burst: 5}, {}, {Rate: 1, Burst: 5}}, 0, 1},
		"a raised window keeps its count":        {[]limiter.Config{perMinute(5), perMinute(7)}, 0, 3},
		"a window lowered below its count":       {[]limiter.Config{perMinute(5), perMinute(2)}, 0, 0},
		"a lowered window empties in time":       {[]limiter.Config{perMinute(5), perMinute(2)}, time.Minute, 2},
		"two windows inherit one count":          {[]limiter.Config{perMinute(5), perMinute(9, 7)}, 0, 3},
		"a window with another Per starts empty": {[]limiter.Config{perMinute(5), {Windows: []limiter.Window{{Count: 5, Per: time.Hour}}}}, 0, 5},
		"the local share keeps its count":        {[]limiter.Config{storeDown(perMinute(10), false), storeDown(perMinute(14), false)}, 0, 3},
		"a failing fleet turns strict":           {[]limiter.Config{storeDown(perMinute(10), false), storeDown(perMinute(10), true)}, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var s swapper
				rt := s.swap(t, tt.configs[0], ok)
				for range 4 {
					assert.True(t, answers(rt))
				}
				for _, cfg := range tt.configs[1:] {
					rt = s.swap(t, cfg, ok)
				}
				time.Sleep(tt.sleep)
				assert.Equal(t, tt.want, answersOf20(rt))
			})
		})
	}
}

func TestReloadGivesWaitersTheNewRateAndLeavesTheirMaxWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s swapper
		ok, start := stub.Status(http.StatusOK), time.Now()
		old := s.swap(t, limiter.Config{Rate: 0.1, MaxWait: time.Minute}, ok)
		assert.True(t, answers(old))
		waiter := make(chan bool)
		go func() { waiter <- answers(old) }()
		synctest.Wait()

		assert.False(t, answers(s.swap(t, limiter.Config{Rate: 1}, ok)), "the new MaxWait is 0")
		assert.True(t, <-waiter)
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestReloadKeepsAccountsAndAdoptsQuotaKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s swapper
		lastOne := stub.Status(http.StatusOK, "RateLimit", "remaining=0, reset=30")
		as := func(key string) http.RoundTripper {
			return s.swap(t, limiter.Config{FollowServer: true, QuotaKey: func(*http.Request) string { return key }}, lastOne)
		}
		assert.True(t, answers(as("a")))
		assert.False(t, answers(as("a")))
		assert.True(t, answers(as("b")))
	})
}

func TestReloadKeepsBookedTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			s     swapper
			trips atomic.Int64
		)
		cfg := limiter.Config{Rate: 10, Fleet: limiter.Fleet{Store: storeFunc(func(context.Context, limiter.Booking) ([]time.Duration, time.Duration, error) {
			trips.Add(1)
			return make([]time.Duration, 2), 0, nil
		})}}
		for range 2 {
			assert.True(t, answers(s.swap(t, cfg, stub.Status(http.StatusOK))))
		}
		assert.EqualValues(t, 1, trips.Load())
	})
}

func TestReloadAsksTheStoreAboutNewLimits(t *testing.T) {
	// The store has counted 5 requests today, and takes 10 ms to say so.
	store := storeFunc(func(_ context.Context, b limiter.Booking) ([]time.Duration, time.Duration, error) {
		time.Sleep(10 * time.Millisecond)
		if b.Windows[0].Count <= 5 {
			return nil, 20 * time.Hour, nil
		}
		return make([]time.Duration, b.Count), 0, nil
	})
	for name, swapAt := range map[string]time.Duration{"during a booking": time.Millisecond, "after a booking": time.Second} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var s swapper
				daily := func(count int) http.RoundTripper {
					return s.swap(t, limiter.Config{Windows: []limiter.Window{{Count: count, Per: 24 * time.Hour}}, Fleet: limiter.Fleet{Store: store}}, stub.Status(http.StatusOK))
				}
				go answers(daily(5))
				time.Sleep(swapAt)
				raised := daily(10)
				time.Sleep(time.Second)
				assert.True(t, answers(raised))
			})
		})
	}
}

func TestReloadThatFirstSetsARatePacesTheBacklog(t *testing.T) {
	throttled := stub.Status(429, "Retry-After", "2")
	for name, tc := range map[string]struct {
		before func(*policy)
		first  stub.Func // the answer until the reload
	}{
		"queued at the bulkhead":          {func(p *policy) { p.Bulkhead.MaxConcurrent = 2 }, stub.After(2*time.Second, stub.Status(200))},
		"queued behind a quota's answers": {func(p *policy) { p.Bulkhead.MaxConcurrent, p.Limiter.FollowServer = 2, true }, stub.After(2*time.Second, stub.Status(200))},
		"waiting to be retried":           {nil, throttled},
		"waiting with patience":           {func(p *policy) { p.Patience = time.Hour }, throttled},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				host, before := stub.NewHost(tc.first), resilienthttp.WithDefault(tc.before)
				rt, sent := resilienthttp.New(host, limited(), before), make(chan int, 1)
				time.AfterFunc(time.Second, func() {
					assert.NoError(t, rt.Reload(limited(rate(1, 0)), before))
					host.Play(stub.Status(200))
					sent <- host.Count()
				})
				assert.Equal(t, 10, work(rt, 10, 10))
				assertWithinRate(t, host.Seen()[<-sent:], 1, 1)
			})
		})
	}
}

// In each row a call goes each minute, until a reload after a second.
func TestQueuedCallsLeaveALimitThatAReloadTakesAway(t *testing.T) {
	slow, quick := rate(1.0/60, 1), rate(10, 1)
	for _, tenants := range []bool{false, true} {
		for name, tc := range map[string]struct {
			before, after resilienthttp.Option
			paced         bool
		}{
			"a rate is removed":            {limited(slow), limited(), false},
			"the limiter is disabled":      {limited(slow), limited(slow, func(c *limiter.Config) { c.Disabled = true }), false},
			"a fleet's rate is removed":    {limited(slow, shared(new(store))), limited(), false},
			"a fleet takes over":           {limited(slow), limited(quick, shared(new(store))), true},
			"a fleet is left":              {limited(slow, shared(new(store))), limited(quick), true},
			"a failing strict one is left": {limited(quick, shared(&store{fault: hangs}), strict), limited(quick), true},
		} {
			t.Run(fmt.Sprintf("%s/tenants=%v", name, tenants), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					patient := resilienthttp.WithDefault(func(p *policy) {
						if p.Patience = time.Hour; tenants {
							p.Partition = func(*http.Request) string { return "tenant" }
						}
					})
					host := stub.NewHost(stub.Status(200))
					rt := resilienthttp.New(host, tc.before, patient)
					time.AfterFunc(time.Second, func() { assert.NoError(t, rt.Reload(tc.after, patient)) })
					results := stub.Together(10, func(int) stub.Result { return stub.Get(t.Context(), rt, stub.URL) })
					assert.Equal(t, 10, count(results, func(r stub.Result) bool { return answered(r) && r.Took < 3*time.Second }))
					if tc.paced {
						assertWithinRate(t, host.Seen(), 10, 1)
					}
				})
			})
		}
	}
}

func TestShareAndFleetHoldAgainWhenAReloadPutsThemBack(t *testing.T) {
	tenants := resilienthttp.WithDefault(func(p *policy) { p.Partition = func(*http.Request) string { return "tenant" } })
	for name, tc := range map[string]struct {
		option resilienthttp.Option
		left   int
	}{"a tenant's share": {tenants, 7}, "a fleet": {limited(shared(new(store))), 9}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				limit := limited(windows(hourly(10)...))
				rt := resilienthttp.New(stub.Status(200), limit, tc.option)
				assert.True(t, answers(rt))
				assert.NoError(t, rt.Reload(tc.option))
				assert.NoError(t, rt.Reload(limit, tc.option))
				assert.Equal(t, tc.left, answersOf20(rt))
			})
		})
	}
}
