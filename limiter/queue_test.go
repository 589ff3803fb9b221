package limiter_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/transport"
)

func TestEachWaitIsReportedHoweverItEnds(t *testing.T) {
	for name, edits := range map[string][]func(*limiter.Config){"in one process": {rate(1, 1)}, "in a fleet": {rate(1, 1), shared(new(store))}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var events stub.Events
				rt := whole(stub.Status(200), &events, edits...)
				work(rt, 1, 2)
				ctx, cancel := context.WithCancel(t.Context())
				time.AfterFunc(300*ms, cancel)
				stub.Get(ctx, rt, stub.URL)
				var waits []time.Duration
				for _, e := range events.Of(transport.KindWait) {
					waits = append(waits, e.Duration.Round(ms))
				}
				assert.Equal(t, []time.Duration{time.Second, 300 * ms}, waits)
				assert.Len(t, events.Of(transport.KindPaced), 1)
			})
		})
	}
}

func TestRefusalNamesTheLimitOnTheWait(t *testing.T) {
	for deadline, want := range map[time.Duration]transport.RuleName{time.Hour: transport.RuleMaxWait, time.Second: transport.RuleLateTurn} {
		synctest.Test(t, func(t *testing.T) {
			rt := limiter.New(stub.Status(200), windows(per(1, time.Minute)...))
			work(rt, 1, 1)
			var rejected *transport.RejectedError
			require.ErrorAs(t, stub.GetWithin(deadline, rt, stub.URL).Err, &rejected)
			assert.Equal(t, transport.Rule{Name: want, Span: time.Minute}, rejected.Rule)
		})
	}
}

func TestNewcomerDoesNotTakeThePlaceThatAReloadAdds(t *testing.T) {
	for range 10 { // the newcomer races with the waiter
		synctest.Test(t, func(t *testing.T) {
			allow := func(n int) resilienthttp.Option { return limited(windows(per(n, 10*time.Second)...)) }
			rt := resilienthttp.New(stub.Status(200), allow(1))
			work(rt, 1, 1)
			go work(rt, 1, 1)
			synctest.Wait()
			require.NoError(t, rt.Reload(allow(2)))
			assert.Equal(t, 10*time.Second, stub.Get(t.Context(), rt, stub.URL).Took)
		})
	}
}

func TestNewcomerDoesNotTakeATurnThatIsBookedForLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, host := new(store), stub.NewHost(stub.Status(200))
		work(limiter.New(host, shared(s), rate(0.1, 2)), 1, 2)
		rt := resilienthttp.New(host, limited(shared(s), rate(0.1, 2)))
		go work(rt, 1, 1)
		synctest.Wait()
		require.NoError(t, rt.Reload(limited(shared(s), rate(0.1, 2)))) // so that no forecast holds the newcomer back
		assert.Equal(t, 20*time.Second, stub.Get(t.Context(), rt, stub.URL).Took)
	})
}

func TestNoTurnIsBookedBeyondThePatienceOfThoseWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(store)
		ours, others := limiter.New(stub.Status(200), shared(s), rate(1, 2)), limiter.New(stub.Status(200), shared(s), rate(1, 2))
		work(ours, 1, 1)
		work(others, 1, 1)
		requireRefused(t, stub.GetWithin(100*ms, ours, stub.URL), time.Second)
		assert.Equal(t, time.Second, stub.Get(t.Context(), others, stub.URL).Took)
	})
}

func TestCallWithLittleTimeLeftGoesIfItsTurnIsFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := whole(stub.After(time.Second, stub.Status(200)), nil, shared(new(store)), rate(100, 100), follow, func(c *limiter.Config) {
			c.QuotaKey = func(*http.Request) string { time.Sleep(time.Second); return "" }
		})
		work(rt, 1, 20)
		assert.NoError(t, stub.GetWithin(2100*ms, rt, stub.URL).Err, "it has 1.1 s left, and would not wait with under 1.25 s")
	})
}

func TestWaiterBehindASlowBookingKeepsToItsTotalTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := whole(stub.Status(200), nil, shared(&store{latency: 400 * ms}), rate(100, 100))
		go work(rt, 1, 1)
		synctest.Wait()
		got := stub.Get(resilienthttp.WithTotalTimeout(t.Context(), 100*ms), rt, stub.URL)
		require.ErrorIs(t, got.Err, context.DeadlineExceeded)
		assert.Equal(t, 100*ms, got.Took.Truncate(10*ms))
		time.Sleep(time.Second)
	})
}

func TestWaiterGetsThePlaceOfACallThatIsNeverSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := resilienthttp.New(stub.After(time.Second, stub.Status(200)), limited(windows(per(2, 20*time.Second)...)), oneSlot)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(ms, cancel)
		for _, ctx := range []context.Context{t.Context(), ctx} {
			go stub.Get(ctx, rt, stub.URL)
			synctest.Wait()
		}
		assert.Equal(t, 2*time.Second, stub.Get(t.Context(), rt, stub.URL).Took)
	})
}

var oneSlot = resilienthttp.WithDefault(func(p *policy) { p.Bulkhead.MaxConcurrent = 1 })

func TestRetryThatIsNeverSentAddsNothingToABurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Status(503, "RateLimit", `"a";r=0;t=8`), stub.After(200*ms, stub.Status(429)), stub.Status(200))
		rt := resilienthttp.New(host, limited(follow), resilienthttp.WithRoute("api.test", "/", func(p *policy) { p.Limiter.Rate = 1 }))
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(2100*ms, cancel)
		go stub.Get(ctx, rt, stub.URL, "Api-Key", "a") // its retry waits for the quota
		time.Sleep(2 * time.Second)
		require.Equal(t, http.StatusOK, stub.Get(t.Context(), rt, stub.URL, "Api-Key", "b").Status)
		assertWithinRate(t, host.Seen(), 1, 1)
	})
}

func TestCallSentBackToWaitEndsItsReservationOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, host := &store{latency: ms}, stub.NewHost(stub.After(2*time.Second, spent(2)))
		rt := resilienthttp.New(host, limited(follow), oneSlot, resilienthttp.WithRoute("api.test", "/", func(p *policy) {
			p.Limiter.Rate, p.Limiter.Burst, p.Limiter.Fleet.Store = 1, 1, s
		}))
		require.Equal(t, 2, work(rt, 2, 2)) // the second passes the route's limit, and then finds the quota spent
		host.Play(stub.Status(200))
		time.Sleep(time.Minute)
		results := stub.Together(2, func(int) stub.Result { return stub.GetWithin(500*ms, rt, stub.URL) })
		assert.Equal(t, 1, count(results, func(r stub.Result) bool { return r.Took == 0 }), "one is refused without asking the store")
	})
}
