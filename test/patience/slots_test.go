package patience_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func TestCallsWaitForASlot(t *testing.T) {
	eachCase(t, map[string]edit{
		"in the queue":        func(*policy) {},
		"beyond a full queue": func(p *policy) { p.Bulkhead.MaxQueue = 3 },
		"with no queue":       func(p *policy) { p.Bulkhead.MaxQueue = 0 },
		"under Adaptive":      func(p *policy) { p.Bulkhead.Adaptive = true },
	}, func(t *testing.T, queue edit) {
		host := stub.NewHost(stub.After(10*time.Second, stub.Status(http.StatusOK)))
		rt := patient(host, queue, func(p *policy) { p.Bulkhead.MaxConcurrent = 2 })
		allSucceed(t, 200*time.Second, 400*time.Second, getItems(t.Context(), rt, 40)...)
		assert.Equal(t, 2, host.Peak())
	})
}

func TestProbesFindASilentHostBack(t *testing.T) {
	eachCase(t, map[string]int{"a few calls wait": 3, "many calls wait": 500}, func(t *testing.T, calls int) {
		host := stub.NewHost(downFor(2*time.Minute, stub.Hang()))
		rt := patient(host)
		ctx, cancel := context.WithCancel(hasty(t.Context()))
		var stuck sync.WaitGroup
		defer stuck.Wait()
		defer cancel()
		stuck.Go(func() { postAll(ctx, rt, 1024, false) }) // these stay in flight for 15 minutes
		time.Sleep(40 * time.Second)
		time.AfterFunc(79*time.Second, func() { assert.Less(t, host.Count(), 1024+50, "probes") })
		// A probe that hangs is cut at 30 s, or at 2 minutes if it has overtime.
		allSucceed(t, 80*time.Second, 205*time.Second, getItems(t.Context(), rt, calls)...)
	})
}

func TestProbesGoForCallsThatQueuedBeforeTheHostCountedAsSilent(t *testing.T) {
	short.Skip(t, "leaves 10,000 calls stuck")
	synctest.Test(t, func(t *testing.T) {
		rt := patient(downFor(time.Minute, stub.Hang()))
		ctx, cancel := context.WithCancel(hasty(t.Context()))
		defer cancel()
		leaving, leave := context.WithCancel(ctx)
		time.AfterFunc(70*time.Second, leave)
		go postAll(ctx, rt, 9900, false)
		go postAll(leaving, rt, 100, false)
		time.Sleep(10 * time.Second) // the bulkhead is at its ceiling
		allSucceed(t, time.Minute, 70*time.Second, getItems(t.Context(), rt, 3)...)
	})
}

func TestACallHoldsNoSlotBetweenAttempts(t *testing.T) {
	eachCase(t, map[string]stub.Func{
		"backoff and breaker": unavailable,
		"Retry-After":         answer(http.StatusTooManyRequests, "Retry-After", "60"),
		"an error body that never ends": func(req *http.Request) (*http.Response, error) {
			resp, err := stub.Stream(trickle, "Retry-After", "60")(req)
			resp.StatusCode = http.StatusTooManyRequests
			return resp, err
		},
	}, func(t *testing.T, fault stub.Func) {
		down := downFor(time.Minute, fault)
		rt := patient(stub.Func(func(req *http.Request) (*http.Response, error) {
			if req.Method == http.MethodGet {
				return down(req)
			}
			return ok(req)
		}), func(p *policy) { p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = 1, 0 })
		time.AfterFunc(30*time.Second, func() {
			r := post(hasty(t.Context()), rt, "order")
			if r.Err != nil { // it may have met an attempt
				time.Sleep(2 * latency)
				r = post(hasty(t.Context()), rt, "order")
			}
			assert.NotErrorIs(t, r.Err, bulkhead.ErrFull)
		})
		allSucceed(t, time.Minute, 65*time.Second, stub.Get(t.Context(), rt, stub.URL))
	})
}

func TestAWaitForASlotEndsWithThePatience(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := patient(stub.After(12*time.Minute, ok), func(p *policy) { p.Bulkhead.MaxConcurrent = 1 })
		results := stub.Together(2, func(i int) stub.Result {
			if time.Sleep(time.Duration(i) * ms); i == 0 {
				return post(t.Context(), rt, "export")
			}
			return stub.Get(t.Context(), rt, stub.URL)
		})
		assert.ErrorIs(t, results[1].Err, bulkhead.ErrFull)
		assert.Equal(t, patience, results[1].Took)
	})
}

// trickle writes a byte a second until the request ends.
func trickle(ctx context.Context, w io.Writer) {
	for stub.Sleep(ctx, time.Second) {
		_, _ = io.WriteString(w, ".")
	}
}

func TestALongFailedResponseHoldsNoSlotFromItsOwnRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Reply(http.StatusServiceUnavailable, strings.Repeat("x", 100<<10)), ok)
		rt := patient(host, func(p *policy) { p.Bulkhead.MaxConcurrent = 1 })
		allSucceed(t, 0, 100*ms, stub.Get(t.Context(), rt, stub.URL))
	})
}

func TestTimeAtTheBreakerIsNoSilenceOfTheHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := patient(stub.After(5*time.Second, stub.Status(http.StatusOK)))
		assert.NoError(t, rt.SetBreaker("api.test", breaker.ForcedOpen))
		time.AfterFunc(time.Minute, func() { assert.NoError(t, rt.SetBreaker("api.test", breaker.Automatic)) })
		allSucceed(t, 65*time.Second, 65*time.Second, getItems(t.Context(), rt, 2000)...)
	})
}
