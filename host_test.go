package resilienthttp_test

import (
	"context"
	"io"
	"math"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

// rig is a full stack over a scripted host. These tests are of the places where its layers meet.
type rig struct {
	*resilienthttp.Transport
	host   *stub.Host
	events *stub.Events
}

func newRig(edit func(*policy), script ...stub.Func) rig {
	r := rig{host: stub.NewHost(script...), events: new(stub.Events)}
	r.Transport = resilienthttp.New(r.host, resilienthttp.WithDefault(withMaxStale), resilienthttp.WithDefault(edit), resilienthttp.WithObserver(r.events))
	return r
}

func (r rig) get() stub.Result { return stub.Get(context.Background(), r, stub.URL) }

func (r rig) post() stub.Result {
	return stub.Do(r, stub.Request(context.Background(), "POST", stub.URL, "pay"))
}

func (r rig) breaker() transport.BreakerState { return r.Hosts()[0].Breaker }

func (r rig) withheld() []transport.Reason { return r.events.Reasons(transport.KindRetryWithheld) }

func noDelay(p *policy) { p.Retry.BaseDelay = 0 }

func inBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func TestTextbookPolicy(t *testing.T) {
	inBubble(t, "opens on the fifth failure, waits 30 s and closes after 3 successes", func(t *testing.T) {
		r := newRig(textbook, unavailable)
		for range 5 {
			assert.Equal(t, 503, r.get().Status)
		}
		r.host.Play(ok)
		time.Sleep(29 * s)
		assert.ErrorIs(t, r.get().Err, breaker.ErrOpen)
		time.Sleep(s)
		for _, want := range []transport.BreakerState{"half_open", "half_open", "closed"} {
			r.get()
			assert.Equal(t, want, r.breaker())
		}
	})
	inBubble(t, "runs 20 at once for 5 s, and queues 10", func(t *testing.T) {
		r := newRig(textbook, stub.After(s, ok))
		stub.Together(40, func(int) stub.Result { return r.post() })
		assert.Equal(t, []int{20, 30}, []int{r.host.Peak(), r.host.Count()})
		r.host.Play(stub.Hang())
		assert.Equal(t, 5*s, r.post().Took)
	})
}

func TestBreakerMeetsTheOtherLayers(t *testing.T) {
	trips := func(p *policy) { p.Breaker.Failures, p.Breaker.Cooldown = 1, time.Minute }
	inBubble(t, "it counts calls, not attempts", func(t *testing.T) {
		r := newRig(trips, unavailable, unavailable, ok)
		assert.Equal(t, 200, r.get().Status)
		assert.Equal(t, transport.BreakerClosed, r.breaker())
	})
	inBubble(t, "open, it refuses before a wait for a token", func(t *testing.T) {
		r := newRig(func(p *policy) { trips(p); p.Limiter.Rate = 0.1 }, unavailable)
		r.post()
		got := r.get()
		assert.ErrorIs(t, got.Err, breaker.ErrOpen)
		assert.Zero(t, got.Took)
	})
	inBubble(t, "open, it refuses calls that leave the queue", func(t *testing.T) {
		r := newRig(func(p *policy) { trips(p); p.Bulkhead.MaxConcurrent = 1 }, stub.After(s, unavailable))
		stub.Together(5, func(int) stub.Result { return r.post() })
		assert.Equal(t, 1, r.host.Count())
	})
	inBubble(t, "open, it stops a retry that is waiting", func(t *testing.T) {
		r := newRig(trips, stub.Reply(503, "why", "Retry-After", "5"))
		time.AfterFunc(s, func() { r.post() })
		assert.Equal(t, "why", r.get().Content)
		assert.Equal(t, []transport.Reason{transport.ReasonUnsafe, transport.ReasonBreakerOpen}, r.withheld())
	})
	inBubble(t, "a probe is not retried", func(t *testing.T) {
		r := newRig(trips, unavailable)
		r.post()
		time.Sleep(time.Minute)
		assert.Zero(t, r.get().Took)
		assert.Equal(t, 2, r.host.Count())
	})
	inBubble(t, "the policy's timeouts count against the host, a hurried caller's do not", func(t *testing.T) {
		r := newRig(func(p *policy) { trips(p); p.Timeout.Total = 300 * ms }, stub.Hang())
		stub.Get(resilienthttp.WithTotalTimeout(t.Context(), 20*ms), r, stub.URL)
		stub.Get(resilienthttp.WithAttemptTimeout(t.Context(), 20*ms), r, stub.URL)
		assert.Equal(t, transport.BreakerClosed, r.breaker())
		r.get()
		assert.Equal(t, transport.BreakerOpen, r.breaker())
	})
	inBubble(t, "a MaxWait above 30 s lengthens the automatic total timeout", func(t *testing.T) {
		r := newRig(func(p *policy) { trips(p); p.Breaker.MaxWait = 2 * time.Minute }, unavailable, ok)
		r.post()
		assert.Equal(t, 200, r.get().Status)
	})
	inBubble(t, "observing only, it reports and holds nothing back", func(t *testing.T) {
		r := newRig(func(p *policy) { trips(p); p.Breaker.ObserveOnly = true }, unavailable, unavailable, ok)
		r.post()
		assert.Equal(t, 200, r.get().Status)
		assert.Equal(t, transport.BreakerOpen, r.breaker())
		assert.Len(t, r.events.Of(transport.KindWouldRefuse), 1)
	})
}

func TestLongWaitThatTheUserAllowsLengthensTheAutomaticTotalTimeout(t *testing.T) {
	inBubble(t, "for a token", func(t *testing.T) {
		r := newRig(func(p *policy) { p.Limiter.Rate, p.Limiter.MaxWait, p.Fallback.Disabled = 0.01, 2*time.Minute, true }, ok)
		r.get()
		assert.Equal(t, 200, r.get().Status)
	})
	inBubble(t, "for a Retry-After", func(t *testing.T) {
		r := newRig(func(p *policy) { p.Retry.MaxRetryAfter = 2 * time.Minute }, stub.Status(429, "Retry-After", "100"), ok)
		assert.Equal(t, 200, r.get().Status)
	})
}

func TestRetryThatTheLimiterRefusesLeavesTheLastResponseWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		long := string(make([]byte, 200<<10))
		r := newRig(func(p *policy) { p.Limiter.Rate, p.Limiter.MaxWait = 0.1, 0 }, stub.Reply(503, long))
		got := r.get()
		assert.NoError(t, got.Err)
		assert.Len(t, got.Content, len(long))
		assert.Equal(t, []transport.Reason{transport.ReasonRateLimited}, r.withheld())
	})
}

func TestLimiterUnderOverloadSendsOnlyCallsThatCanBeAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(func(p *policy) { p.Limiter.Rate, p.Fallback.Disabled = 10, true }, stub.After(200*ms, ok))
		for _, got := range stub.Paced(400, 50*ms, func(int) stub.Result {
			return stub.GetWithin(2*s, r, stub.URL)
		}) {
			assert.NotErrorIs(t, got.Err, context.DeadlineExceeded)
		}
		assert.Greater(t, r.host.Count(), 200)
	})
}

func TestTimeSpentUploadingIsNotTakenFromTheRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slowLink := func(then stub.Func) stub.Func {
			return func(req *http.Request) (*http.Response, error) {
				defer req.Body.Close()
				for err := error(nil); err == nil; time.Sleep(s) {
					_, err = req.Body.Read(make([]byte, 1<<10))
				}
				return then(req)
			}
		}
		host := stub.NewHost(stub.Status(429), ok)
		got := stub.Do(resilienthttp.New(slowLink(host.RoundTrip)), stub.Request(t.Context(), "PUT", stub.URL, string(make([]byte, 100<<10))))
		assert.Equal(t, 200, got.Status)
	})
}

func TestHugeNumbersAreObeyed(t *testing.T) {
	r := newRig(func(p *policy) {
		p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue, p.Bulkhead.Adaptive = math.MaxInt, math.MaxInt, true
		p.Timeout.Attempt, p.Timeout.BodyIdle, p.Fallback.MaxStale = math.MaxInt64, math.MaxInt64, math.MaxInt64
		p.Retry.MaxAttempts, p.Retry.MaxDelay, p.Breaker.MaxWait = math.MaxInt, math.MaxInt64, math.MaxInt64
	}, unavailable, ok)
	assert.Equal(t, "OK", r.get().Content)
}

func TestTotalTimeoutIncludesQueueing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(func(p *policy) { p.Bulkhead.MaxConcurrent, p.Timeout.Total = 1, 2*s }, stub.Hang())
		go stub.Get(resilienthttp.WithTotalTimeout(t.Context(), time.Hour), r, stub.URL)
		synctest.Wait()
		got := r.get()
		assert.ErrorContains(t, got.Err, "raise Timeout.Total")
		assert.Equal(t, 2*s, got.Took)
	})
}

func TestFallbackCoversRefusalsAndKnowsThatNothingWasSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cause fallback.Cause
		r := newRig(func(p *policy) {
			p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = 1, 0
			p.Fallback.Respond = func(_ *http.Request, c fallback.Cause) *http.Response { cause = c; return nil }
		}, ok, stub.Hang())
		r.get()
		go stub.Get(t.Context(), r, stub.URL+"/slow")
		synctest.Wait()

		require.ErrorIs(t, r.post().Err, bulkhead.ErrFull)
		assert.False(t, cause.MayHaveArrived)
		assert.Equal(t, "resilienthttp; hit; ttl=0", r.get().Resp.Header.Get("Cache-Status"), "a refused write outdates nothing")
	})
}

func TestRequestHelpers(t *testing.T) {
	inBubble(t, "attempts", func(t *testing.T) {
		r := newRig(noDelay, unavailable)
		stub.Get(resilienthttp.WithMaxAttempts(t.Context(), 5), r, stub.URL)
		assert.Equal(t, 5, r.host.Count())
	})
	inBubble(t, "timeouts, which add up", func(t *testing.T) {
		ctx := resilienthttp.WithMaxAttempts(resilienthttp.WithAttemptTimeout(t.Context(), 2*s), 2)
		assert.Equal(t, 4*s, stub.Get(ctx, newRig(noDelay, stub.Hang()), stub.URL).Took)
		assert.Equal(t, 3*s, stub.Get(resilienthttp.WithTotalTimeout(ctx, 3*s), newRig(noDelay, stub.Hang()), stub.URL).Took)

		stalls := newRig(nil, stub.Stream(func(ctx context.Context, _ io.Writer) { <-ctx.Done() }))
		assert.Equal(t, time.Hour, stub.Get(resilienthttp.WithBodyIdleTimeout(ctx, time.Hour), stalls, stub.URL).Took)
	})
	inBubble(t, "no fallback", func(t *testing.T) {
		r := newRig(func(p *policy) { p.Fallback.Respond = fallback.Fixed("text/plain", "fixed") }, ok, unavailable)
		r.get()
		assert.Equal(t, 503, stub.Get(resilienthttp.WithoutFallback(t.Context()), r, stub.URL).Status)
		assert.True(t, fallback.IsStale(r.get().Resp))
	})
	inBubble(t, "safe to repeat marks one method and URL, and outdates nothing", func(t *testing.T) {
		r := newRig(func(p *policy) { p.Breaker.Disabled = true }, ok, unavailable)
		r.get()
		search := resilienthttp.SafeToRepeat(stub.Request(t.Context(), "POST", stub.URL, "query"))
		stub.Do(r, search)
		assert.Equal(t, 1+3, r.host.Count())
		assert.True(t, fallback.IsStale(r.get().Resp))

		before := r.host.Count()
		stub.Do(r, stub.Request(search.Context(), "POST", stub.URL+"/pay", "pay"))
		stub.Do(r, stub.Request(search.Context(), "PATCH", stub.URL, "pay"))
		assert.Equal(t, 2, r.host.Count()-before)
	})
}
