package patience_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// watched counts how often it is asked whether it has ended. A call asks each time that it wakes or goes to sleep.
type watched struct {
	context.Context
	looks  atomic.Int64
	cancel context.CancelCauseFunc
}

// look ends a call that spins, which would otherwise stop the bubble's clock for ever.
func (w *watched) look() {
	if w.looks.Add(1) == 500_000 {
		w.cancel(errors.New("the call is in a busy loop"))
	}
}

func (w *watched) Done() <-chan struct{} {
	w.look()
	return w.Context.Done()
}

func (w *watched) Err() error {
	w.look()
	return w.Context.Err()
}

// sleepers makes so many calls at once. It returns their results, and how often on average
// each looked at its context from 1 s to 29 s after its start.
func sleepers(t *testing.T, rt http.RoundTripper, calls int) (results []stub.Result, looks float64) {
	ctx := new(watched)
	ctx.Context, ctx.cancel = context.WithCancelCause(t.Context())
	defer ctx.cancel(nil)
	counted := make(chan int64, 1)
	time.AfterFunc(time.Second, func() { ctx.looks.Store(0) })
	time.AfterFunc(29*time.Second, func() { counted <- ctx.looks.Load() })
	return getItems(ctx, rt, calls), float64(<-counted) / float64(calls)
}

func TestCallsSleepThroughAHang(t *testing.T) {
	eachCase(t, short.Rows(map[string]edit{
		"Patience":          func(*policy) {},
		"Patience, classic": breakers["classic"],
		"Breaker.MaxWait":   func(p *policy) { p.Patience, p.Breaker.MaxWait = 0, patience },
		"Breaker.MaxWait and Timeout.Attempt": func(p *policy) {
			p.Patience, p.Breaker.MaxWait, p.Timeout.Attempt = 0, patience, time.Second
		},
		"Breaker.MaxWait and classic": func(p *policy) { p.Patience, p.Breaker.MaxWait, p.Breaker.Failures = 0, patience, 5 },
	}, "Patience"), func(t *testing.T, wait edit) {
		rt := patient(downFor(33*time.Second, stub.Hang()), wait)
		trip(t, rt)
		results, looks := sleepers(t, rt, 4000)
		assert.Less(t, looks, 1.0)
		var prompt int
		for _, r := range results {
			if r.Err == nil && r.Took < 35*time.Second {
				prompt++
			}
		}
		assert.Greater(t, prompt, 3800, "all but the probes go as soon as the host is back")
	})
}

func TestCallsSleepWhateverTheyWaitFor(t *testing.T) {
	eachCase(t, short.Rows(obstacles, "refused dials", "a full bulkhead"), func(t *testing.T, blocked obstacle) {
		results, looks := sleepers(t, blocked(t, 30*time.Second), 1000)
		assert.Less(t, looks, 10.0)
		allSucceed(t, 30*time.Second, 140*time.Second, results...)
	})
}

// The route and its host each keep their own record of how the store is doing.
func TestACallUnderTwoStrictLimitsSleepsWhileTheStoreFails(t *testing.T) {
	eachCase(t, map[string]bool{"one store": true, "a store for each": false}, func(t *testing.T, shared bool) {
		ofHost, ofRoute := new(store), &store{back: time.Now().Add(30 * time.Second), fault: storeFails}
		if shared {
			ofHost = ofRoute
		}
		rt := resilienthttp.New(ok,
			resilienthttp.WithHost("api.test", func(p *policy) { p.Patience = patience; strictFleet(ofHost)(p) }),
			resilienthttp.WithRoute("api.test", "GET /items/{id}", func(p *policy) { strictFleet(ofRoute)(p); p.Limiter.Rate = 5 }))
		results, looks := sleepers(t, rt, 5)
		assert.Less(t, looks, 100.0)
		allSucceed(t, 30*time.Second, time.Minute, results...)
	})
}
