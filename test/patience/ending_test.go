package patience_test

import (
	"context"
	"math"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// obstacle returns a client at which calls are kept waiting for d.
type obstacle func(t *testing.T, d time.Duration, edits ...edit) http.RoundTripper

func failing(fault stub.Func) obstacle {
	return func(_ *testing.T, d time.Duration, edits ...edit) http.RoundTripper {
		return patient(downFor(d, fault), edits...)
	}
}

var obstacles = map[string]obstacle{
	"503s":          failing(unavailable),
	"refused dials": failing(refused),
	"429s":          failing(answer(http.StatusTooManyRequests)),
	"a classic breaker": func(_ *testing.T, d time.Duration, edits ...edit) http.RoundTripper {
		return patient(downFor(d, unavailable), append(edits, breakers["classic"])...)
	},
	"a forced breaker": func(t *testing.T, d time.Duration, edits ...edit) http.RoundTripper {
		rt := patient(ok, edits...)
		assert.NoError(t, rt.SetBreaker("api.test", breaker.ForcedOpen))
		time.AfterFunc(d, func() { assert.NoError(t, rt.SetBreaker("api.test", breaker.Automatic)) })
		return rt
	},
	"a full bulkhead": func(t *testing.T, d time.Duration, edits ...edit) http.RoundTripper {
		rt := patient(stub.NewHost(stub.After(d, ok), ok), append(edits, func(p *policy) { p.Bulkhead.MaxConcurrent = 1 })...)
		go post(resilienthttp.WithTotalTimeout(t.Context(), forever), rt, "export")
		synctest.Wait()
		return rt
	},
	"a failing store": func(_ *testing.T, d time.Duration, edits ...edit) http.RoundTripper {
		return patient(ok, append(edits, strictFleet(&store{back: time.Now().Add(d), fault: storeFails}))...)
	},
}

func TestWaitingEndsWithThePatience(t *testing.T) {
	eachCase(t, obstacles, func(t *testing.T, blocked obstacle) {
		for _, r := range getItems(t.Context(), blocked(t, forever), 30) {
			assert.NotEqual(t, http.StatusOK, r.Status)
			assert.NotErrorIs(t, r.Err, context.DeadlineExceeded, "the caller learns what it waited for")
			within(t, patience, patience+time.Second, r.Took)
		}
	})
}

func TestWaitingEndsByTheDeadline(t *testing.T) {
	eachCase(t, obstacles, func(t *testing.T, blocked obstacle) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		for _, r := range getItems(ctx, blocked(t, forever), 30) {
			within(t, 57*time.Second, time.Minute, r.Took)
		}
	})
}

func TestWaitingEndsByATotalTimeout(t *testing.T) {
	eachCase(t, obstacles, func(t *testing.T, blocked obstacle) {
		for _, r := range getItems(t.Context(), blocked(t, forever, func(p *policy) { p.Timeout.Total = time.Minute }), 30) {
			within(t, 57*time.Second, time.Minute, r.Took)
		}
	})
}

func TestWaitingEndsWhenTheCallerCancels(t *testing.T) {
	eachCase(t, obstacles, func(t *testing.T, blocked obstacle) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Minute, cancel)
		for _, r := range getItems(ctx, blocked(t, forever), 30) {
			assert.ErrorIs(t, r.Err, context.Canceled)
			assert.Equal(t, time.Minute, r.Took)
		}
	})
}

func TestAFallbackIsTakenOnlyWhenThePatienceEnds(t *testing.T) {
	fixed := func(p *policy) { p.Fallback.Respond = fallback.Fixed("text/plain", "fixed") }
	eachCase(t, obstacles, func(t *testing.T, blocked obstacle) {
		for _, r := range getItems(t.Context(), blocked(t, time.Minute, fixed), 30) {
			assert.Equal(t, "OK", r.Content)
		}
		for _, r := range getItems(t.Context(), blocked(t, forever, fixed), 30) {
			assert.Equal(t, "fixed", r.Content)
			within(t, patience, patience+time.Second, r.Took)
		}
	})
}

func TestAStaleAnswerIsTakenOnlyWhenThePatienceEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Reply(http.StatusOK, "stale"), unavailable)
		rt := patient(host, func(p *policy) { p.Fallback.MaxStale = time.Hour })
		stub.Get(t.Context(), rt, stub.URL)
		r := stub.Get(t.Context(), rt, stub.URL)
		assert.Equal(t, "stale", r.Content)
		within(t, patience, patience+time.Second, r.Took)
	})
}

func TestAHugePatienceDoesNotOverflow(t *testing.T) {
	eachCase(t, obstacles, func(t *testing.T, blocked obstacle) {
		for _, huge := range []time.Duration{math.MaxInt64, math.MaxInt64 - 1, math.MaxInt64 / 2} {
			rt := blocked(t, time.Minute, func(p *policy) { p.Patience, p.Limiter.FollowServer, p.Limiter.Rate = huge, true, 10 })
			allSucceed(t, time.Minute, 2*time.Minute, getItems(t.Context(), rt, 30)...)
		}
	})
}

func TestADeadlineThatEndsThePatienceLeavesTheLastFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 20 {
			assert.Equal(t, http.StatusServiceUnavailable, stub.GetWithin(10*time.Second, patient(stub.Status(503)), stub.URL).Status)
		}
	})
}

func TestAHangOutlastsThePatienceByOneTimeLimitAtMost(t *testing.T) {
	eachCase(t, map[string]time.Duration{"a second": time.Second, "a minute": time.Minute}, func(t *testing.T, d time.Duration) {
		r := stub.Get(resilienthttp.WithPatience(t.Context(), d), patient(stub.Hang()), stub.URL)
		assert.ErrorIs(t, r.Err, context.DeadlineExceeded)
		within(t, max(d, 30*time.Second), d+30*time.Second, r.Took)
	})
}
