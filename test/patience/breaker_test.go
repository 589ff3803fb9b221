package patience_test

import (
	"context"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

var breakers = map[string]edit{
	"automatic":             func(*policy) {},
	"classic":               func(p *policy) { p.Breaker.Failures = 5 },
	"classic with cooldown": func(p *policy) { p.Breaker.Cooldown, p.Breaker.Probes = 2*time.Second, 3 },
}

func TestCallsWaitAtAnOpenBreakerAndOnlyProbesGo(t *testing.T) {
	eachCase(t, breakers, func(t *testing.T, kind edit) {
		host := stub.NewHost(unavailable)
		rt := patient(host, kind)
		trip(t, rt)
		before := host.Count()
		host.Play(downFor(2*time.Minute, unavailable))
		allSucceed(t, 2*time.Minute, 2*time.Minute+5*time.Second, getItems(t.Context(), rt, 300)...)
		assert.Less(t, host.Count()-before-300, 250, "probes")
	})
}

func TestCallsWaitAtAForcedBreakerUntilItIsReleased(t *testing.T) {
	eachCase(t, map[string]breaker.Mode{"released": breaker.Automatic, "forced closed": breaker.ForcedClosed}, func(t *testing.T, mode breaker.Mode) {
		host := stub.NewHost(ok)
		rt := patient(host)
		require.NoError(t, rt.SetBreaker("api.test", breaker.ForcedOpen))
		time.AfterFunc(5*time.Minute, func() {
			assert.Zero(t, host.Count())
			assert.NoError(t, rt.SetBreaker("api.test", mode))
		})
		results := stub.Together(40, func(i int) stub.Result {
			if i%2 == 0 {
				return post(t.Context(), rt, "order")
			}
			return stub.Get(t.Context(), rt, item(i))
		})
		allSucceed(t, 5*time.Minute, 5*time.Minute+latency, results...)
	})
}

// postAll makes n POSTs at once, of which every other one has a key if withKeys is set.
func postAll(ctx context.Context, rt http.RoundTripper, n int, withKeys bool) []stub.Result {
	return stub.Together(n, func(i int) stub.Result {
		if withKeys && i%2 == 1 {
			return post(ctx, rt, strconv.Itoa(i), "Idempotency-Key", strconv.Itoa(i))
		}
		return post(ctx, rt, strconv.Itoa(i))
	})
}

func TestCallsThatCanBeResentAreTheProbes(t *testing.T) {
	eachCase(t, breakers, func(t *testing.T, kind edit) {
		host := stub.NewHost(unavailable)
		rt := patient(host, kind)
		for range 3 {
			postAll(hasty(t.Context()), rt, 10, false)
			time.Sleep(600 * ms)
		}
		host.Play(downFor(5*time.Minute, unavailable))
		allSucceed(t, 5*time.Minute, 5*time.Minute+10*time.Second, postAll(t.Context(), rt, 40, true)...)
	})
}

func TestKeylessWritesProbeIfNothingElseCan(t *testing.T) {
	eachCase(t, breakers, func(t *testing.T, kind edit) {
		rt := patient(downFor(time.Minute, refused), kind)
		allSucceed(t, time.Minute, time.Minute+10*time.Second, postAll(t.Context(), rt, 40, false)...)
	})
}

func TestACallThatLeavesDoesNotStrandThoseBehindIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := patient(downFor(time.Minute, unavailable))
		trip(t, rt)
		results := stub.Paced(60, ms, func(i int) stub.Result {
			if i < 50 {
				return stub.GetWithin(time.Duration(i+1)*time.Second, rt, item(i))
			}
			return stub.Get(t.Context(), rt, item(i))
		})
		allSucceed(t, 56*time.Second, time.Minute, results[50:]...)
	})
}

// A program that waits for its dependency at start-up knows nothing of its latency.
func TestACallLateInItsTimeStillFindsTheHostBack(t *testing.T) {
	for name, breakerKind := range map[string]edit{"automatic": func(*policy) {}, "classic": func(p *policy) { p.Breaker.Failures = 3 }} {
		t.Run(name, func(t *testing.T) {
			deadlines := map[string]time.Duration{"10 s": 10 * time.Second, "a minute": time.Minute}
			eachCase(t, deadlines, func(t *testing.T, deadline time.Duration) {
				back := deadline * 2 / 3
				rt := patient(downFor(back, refused), breakerKind)
				allSucceed(t, back, deadline, stub.Together(8, func(int) stub.Result { return stub.GetWithin(deadline, rt, stub.URL) })...)
			})
		})
	}
}

func TestACallThatWaitsAtARemovedRouteHearsOfTheRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		waits := resilienthttp.WithHost("api.test", func(p *policy) { p.Patience = patience })
		rt := resilienthttp.New(ok, waits, resilienthttp.WithRoute("api.test", "/items", func(p *policy) { p.Breaker.Failures = 9 }))
		require.NoError(t, rt.SetBreaker("api.test", breaker.ForcedOpen))
		time.AfterFunc(time.Second, func() { assert.NoError(t, rt.Reload(waits)) })
		time.AfterFunc(time.Minute, func() { assert.NoError(t, rt.SetBreaker("api.test", breaker.Automatic)) })
		allSucceed(t, time.Minute, time.Minute+latency, stub.Get(t.Context(), rt, stub.URL))
	})
}
