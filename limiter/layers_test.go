package limiter

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

// over returns a transport with cfg's layers over s, as a swap of policy builds it.
func over(s *state, cfg Config, base http.RoundTripper) http.RoundTripper {
	if s.shared == nil {
		s.shared = new(shared)
	}
	ch := &stack.Chain{Base: base, Classify: transport.Classify}
	s.Configure(cfg)
	s.Join(cfg, ch)
	return stack.NewRoute(new(stack.Service), ch)
}

func answers(rt http.RoundTripper) bool {
	return stub.GetWithin(time.Hour, rt, stub.URL).Status == http.StatusOK
}

// answered makes 20 calls, one after another, and counts those that get through.
func answered(rt http.RoundTripper) (n int) {
	for range 20 {
		if answers(rt) {
			n++
		}
	}
	return n
}

type storeFunc func(Booking) ([]time.Duration, time.Duration, error)

func (f storeFunc) Book(_ context.Context, b Booking) ([]time.Duration, time.Duration, error) {
	return f(b)
}

func TestSwapKeepsWhatIsSpent(t *testing.T) {
	ok := stub.Status(http.StatusOK)
	perMinute := func(counts ...int) (c Config) {
		for _, n := range counts {
			c.Windows = append(c.Windows, Window{Count: n, Per: time.Minute})
		}
		return c
	}
	storeDown := func(c Config, strict bool) Config {
		down := storeFunc(func(Booking) ([]time.Duration, time.Duration, error) { return nil, 0, errors.New("down") })
		c.Fleet, c.MaxWait = Fleet{Store: down, LocalShare: 0.5, Strict: strict}, 10*time.Second
		return c
	}
	// Each row makes 4 calls under its first Config, swaps through the others, and sleeps.
	for name, tt := range map[string]struct {
		configs []Config
		sleep   time.Duration
		want    int
	}{
		"the same rate keeps its tokens":         {[]Config{{Rate: 1, Burst: 5}, {Rate: 1, Burst: 5}}, 0, 1},
		"a higher rate refills faster":           {[]Config{{Rate: 1, Burst: 5}, {Rate: 3, Burst: 5}}, time.Second, 4},
		"a larger burst adds no tokens":          {[]Config{{Rate: 1, Burst: 5}, {Rate: 1, Burst: 9}}, 0, 1},
		"a larger burst fills in time":           {[]Config{{Rate: 1, Burst: 5}, {Rate: 1, Burst: 9}}, time.Minute, 9},
		"a smaller burst caps the tokens":        {[]Config{{Rate: 1, Burst: 9}, {Rate: 1, Burst: 2}}, 0, 2},
		"a removed rate no longer holds":         {[]Config{{Rate: 1, Burst: 5}, perMinute(7)}, 0, 7},
		"off and on refunds nothing":             {[]Config{{Rate: 1, Burst: 5}, {}, {Rate: 1, Burst: 5}}, 0, 1},
		"a raised window keeps its count":        {[]Config{perMinute(5), perMinute(7)}, 0, 3},
		"a window lowered below its count":       {[]Config{perMinute(5), perMinute(2)}, 0, 0},
		"a lowered window empties in time":       {[]Config{perMinute(5), perMinute(2)}, time.Minute, 2},
		"two windows inherit one count":          {[]Config{perMinute(5), perMinute(9, 7)}, 0, 3},
		"a window with another Per starts empty": {[]Config{perMinute(5), {Windows: []Window{{Count: 5, Per: time.Hour}}}}, 0, 5},
		"the local share keeps its count":        {[]Config{storeDown(perMinute(10), false), storeDown(perMinute(14), false)}, 0, 3},
		"a failing fleet turns strict":           {[]Config{storeDown(perMinute(10), false), storeDown(perMinute(10), true)}, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var s state
				rt := over(&s, tt.configs[0], ok)
				for range 4 {
					assert.True(t, answers(rt))
				}
				for _, cfg := range tt.configs[1:] {
					rt = over(&s, cfg, ok)
				}
				time.Sleep(tt.sleep)
				assert.Equal(t, tt.want, answered(rt))
			})
		})
	}
}

func TestSwapGivesWaitersTheNewRateAndLeavesTheirMaxWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s state
		ok, start := stub.Status(http.StatusOK), time.Now()
		old := over(&s, Config{Rate: 0.1, MaxWait: time.Minute}, ok)
		assert.True(t, answers(old))
		waiter := make(chan bool)
		go func() { waiter <- answers(old) }()
		synctest.Wait()

		assert.False(t, answers(over(&s, Config{Rate: 1}, ok)), "the new MaxWait is 0")
		assert.True(t, <-waiter)
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestSwapKeepsAccountsAndAdoptsQuotaKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s state
		lastOne := stub.Status(http.StatusOK, "RateLimit", "remaining=0, reset=30")
		as := func(key string) http.RoundTripper {
			return over(&s, Config{FollowServer: true, QuotaKey: func(*http.Request) string { return key }}, lastOne)
		}
		assert.True(t, answers(as("a")))
		assert.False(t, answers(as("a")))
		assert.True(t, answers(as("b")))
	})
}

func TestSwapKeepsBookedTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			s     state
			trips atomic.Int64
		)
		cfg := Config{Rate: 10, Fleet: Fleet{Store: storeFunc(func(Booking) ([]time.Duration, time.Duration, error) {
			trips.Add(1)
			return make([]time.Duration, 2), 0, nil
		})}}
		for range 2 {
			assert.True(t, answers(over(&s, cfg, stub.Status(http.StatusOK))))
		}
		assert.EqualValues(t, 1, trips.Load())
	})
}

func TestSwapAsksTheStoreAboutNewLimits(t *testing.T) {
	// The store has counted 5 requests today, and takes 10 ms to say so.
	store := storeFunc(func(b Booking) ([]time.Duration, time.Duration, error) {
		time.Sleep(10 * time.Millisecond)
		if b.Windows[0].Count <= 5 {
			return nil, 20 * time.Hour, nil
		}
		return make([]time.Duration, b.Count), 0, nil
	})
	for name, swapAt := range map[string]time.Duration{"during a booking": time.Millisecond, "after a booking": time.Second} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var s state
				daily := func(count int) http.RoundTripper {
					return over(&s, Config{Windows: []Window{{Count: count, Per: 24 * time.Hour}}, Fleet: Fleet{Store: store}}, stub.Status(http.StatusOK))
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

func TestNoLimitsCostNothing(t *testing.T) {
	var s state
	var ch stack.Chain
	for _, cfg := range []Config{DefaultConfig(), {Disabled: true, Rate: 1, FollowServer: true}} {
		assert.Zero(t, testing.AllocsPerRun(10, func() { s.Configure(cfg); s.Join(cfg, &ch) }))
		assert.Zero(t, ch)
	}
}
