package resilienthttp_test

import (
	"context"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/degrade"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/transport"
)

func observing(edits ...func(*policy)) func(*policy) {
	return func(p *policy) {
		for _, edit := range edits {
			edit(p)
		}
		p.ObserveOnly = true
	}
}

func (r rig) count(kind transport.Kind) int { return len(r.events.Of(kind)) }

func TestObserveOnlyForeseesWhatThePolicyDoes(t *testing.T) {
	for name, tc := range map[string]struct {
		edit            func(*policy)
		refused, waited int
	}{
		"a rate":               {func(p *policy) { p.Limiter.Rate, p.Limiter.Burst, p.Limiter.MaxWait = 10, 5, s }, 25, 10},
		"a window":             {func(p *policy) { p.Limiter.Windows = []limiter.Window{{Count: 8, Per: 20 * s}} }, 24, 8},
		"slots and a queue":    {func(p *policy) { p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = 20, 10 }, 10, 10},
		"slots with no queue":  {func(p *policy) { p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = 20, 0 }, 20, 0},
		"slots, with patience": {func(p *policy) { p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue, p.Patience = 20, 0, time.Minute }, 0, 20},
		"a tenant's share": {func(p *policy) {
			p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = 20, 0
			p.Partition = func(*http.Request) string { return "flood" }
		}, 24, 0},
	} {
		inBubble(t, name, func(t *testing.T) {
			enforced := newRig(tc.edit, stub.After(s, ok))
			stub.Together(40, func(int) stub.Result { return enforced.post() })
			require.Equal(t, tc.refused, enforced.count(transport.KindRefusal))
			require.Equal(t, tc.waited, enforced.count(transport.KindWait))

			r := newRig(observing(tc.edit), stub.After(s, ok))
			for round := 1; round <= 2; round++ { // the second finds nothing left over from the first
				for _, got := range stub.Together(40, func(int) stub.Result { return r.post() }) {
					assert.Equal(t, 200, got.Status)
					assert.Equal(t, s, got.Took)
				}
				assert.Equal(t, round*tc.refused, r.count(transport.KindWouldRefuse))
				assert.Equal(t, round*tc.waited, r.count(transport.KindWouldWait))
				time.Sleep(time.Minute)
			}
			assert.Zero(t, r.count(transport.KindRefusal)+r.count(transport.KindWait))
		})
	}
}

func TestObserveOnlyInAnOutage(t *testing.T) {
	trips := func(p *policy) { p.Breaker.Failures, p.Breaker.Cooldown = 2, time.Minute }
	inBubble(t, "it reports retries, refusals and stale answers, and gives the host's own", func(t *testing.T) {
		r := newRig(observing(trips), ok, unavailable)
		r.get()
		for range 5 {
			got := r.get()
			assert.Equal(t, 503, got.Status)
			assert.Zero(t, got.Took)
		}
		assert.Equal(t, 6, r.host.Count())
		assert.Equal(t, []transport.Reason{"status", "status"}, r.events.Reasons(transport.KindWouldRetry))
		assert.Equal(t, []transport.Reason{"breaker_open", "breaker_open", "breaker_open"}, r.events.Reasons(transport.KindWouldRefuse))
		assert.Equal(t, 5, r.count(transport.KindWouldFallBack))
		assert.Equal(t, transport.BreakerOpen, r.breaker())
	})
	inBubble(t, "a write would not be retried", func(t *testing.T) {
		r := newRig(observing(), unavailable)
		r.post()
		assert.Zero(t, r.count(transport.KindWouldRetry))
		assert.Equal(t, []transport.Reason{"unsafe"}, r.withheld())
	})
	inBubble(t, "a patient call would wait for the breaker", func(t *testing.T) {
		r := newRig(observing(trips, func(p *policy) { p.Patience = time.Hour }), unavailable)
		for range 3 {
			assert.Zero(t, r.get().Took)
		}
		assert.Equal(t, []transport.Reason{"breaker_open"}, r.events.Reasons(transport.KindWouldWait))
		assert.Equal(t, 3, r.host.Count())
	})
	inBubble(t, "a responder is not asked", func(t *testing.T) {
		r := newRig(observing(func(p *policy) {
			p.Fallback.Respond = func(*http.Request, fallback.Cause) *http.Response { panic("asked") }
		}), unavailable)
		assert.Equal(t, 503, r.post().Status)
		assert.Equal(t, []transport.Reason{"respond"}, r.events.Reasons(transport.KindWouldFallBack))
	})
	inBubble(t, "a write that would have been refused still outdates the stored answer", func(t *testing.T) {
		scarce := func(p *policy) { p.Limiter.Rate, p.Limiter.MaxWait = 1, 0 }
		r := newRig(observing(scarce), ok, ok, unavailable)
		r.get()
		r.post()
		require.Equal(t, 1, r.count(transport.KindWouldRefuse))
		require.NoError(t, r.Reload(resilienthttp.WithDefault(withMaxStale)))
		assert.Equal(t, 503, r.get().Status)
	})
	inBubble(t, "an operator refuses nothing, and the level stays normal", func(t *testing.T) {
		r := newRig(observing(func(p *policy) { p.Priority = degrade.Critical }), ok)
		require.NoError(t, r.SetBreaker("api.test", breaker.ForcedOpen))
		assert.Equal(t, 200, r.get().Status)
		assert.Equal(t, degrade.Normal, r.Level())
		r.SetLevel(degrade.Maintenance)
		assert.Equal(t, 200, r.get().Status)
		assert.Equal(t, []transport.Reason{"breaker_open", "shed"}, r.events.Reasons(transport.KindWouldRefuse))
	})
}

func TestObserveOnlyCutsNothing(t *testing.T) {
	limits := func(r rig) (rules []transport.RuleName) {
		synctest.Wait()
		for _, e := range r.events.Of(transport.KindWouldTimeOut) {
			rules = append(rules, e.Rule.Name)
		}
		return rules
	}
	inBubble(t, "a hang is reported when its limit passes", func(t *testing.T) {
		r := newRig(observing(), stub.Hang())
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go stub.Get(ctx, r, stub.URL)
		time.Sleep(29 * s)
		assert.Empty(t, limits(r))
		time.Sleep(time.Hour)
		assert.Equal(t, []transport.RuleName{"Timeout.Total"}, limits(r))
		assert.Zero(t, r.count(transport.KindCall))
	})
	inBubble(t, "a late answer counts as the timeout that it would have been", func(t *testing.T) {
		r := newRig(observing(func(p *policy) { p.Timeout.Attempt, p.Breaker.Failures = s, 1 }), ok, stub.After(2*s, stub.Reply(200, "late")))
		r.get()
		assert.Equal(t, "late", r.get().Content)
		assert.Equal(t, []transport.RuleName{"Timeout.Attempt"}, limits(r))
		assert.Equal(t, []transport.Reason{"timeout"}, r.events.Reasons(transport.KindWouldRetry))
		assert.Equal(t, []transport.Reason{"stale"}, r.events.Reasons(transport.KindWouldFallBack))
		assert.Equal(t, transport.BreakerOpen, r.breaker())
	})
	inBubble(t, "a body that stalls arrives whole", func(t *testing.T) {
		r := newRig(observing(func(p *policy) { p.Timeout.BodyIdle = s }), stub.Stream(func(_ context.Context, w io.Writer) {
			_, _ = io.WriteString(w, "one ")
			time.Sleep(time.Minute)
			_, _ = io.WriteString(w, "two")
		}))
		assert.Equal(t, "one two", r.get().Content)
		assert.Equal(t, []transport.RuleName{"Timeout.BodyIdle"}, limits(r))
	})
}

func TestObserveOnlySendsEachCallOnceAndUnchanged(t *testing.T) {
	inBubble(t, "to its endpoint, through WrapAttempt", func(t *testing.T) {
		r := newRig(observing(func(p *policy) {
			p.Limiter.Rate, p.Limiter.MaxWait = 5, 0
			p.Coalesce.Enabled, p.Deadline.Enabled, p.Retry.GenerateKeys = true, true, true
			p.Retry.Hedge.Enabled, p.Retry.Hedge.Delay = true, time.Millisecond
			p.Balance.Endpoints = []string{"https://a.test"}
			p.WrapAttempt = func(next http.RoundTripper) http.RoundTripper {
				return stub.Func(func(req *http.Request) (*http.Response, error) {
					assert.Equal(t, 1, resilienthttp.AttemptNumber(req.Context()))
					req = req.Clone(req.Context())
					req.Header.Set("Signed", "yes")
					return next.RoundTrip(req)
				})
			}
		}), stub.After(s, ok))
		r.post()
		stub.Together(10, func(int) stub.Result { return stub.GetWithin(time.Minute, r, stub.URL) })
		assert.Equal(t, 5, r.count(transport.KindWouldRefuse))
		require.Equal(t, 11, r.host.Count())
		for _, seen := range r.host.Seen() {
			assert.Equal(t, "a.test", seen.URL.Host)
			assert.Equal(t, stub.Header("Signed", "yes"), seen.Header)
		}
	})
}

func TestObserveOnlyAsASwitch(t *testing.T) {
	narrow := func(p *policy) { p.Bulkhead.MaxConcurrent, p.Limiter.Rate = 1, 2 }
	inBubble(t, "observed calls do not starve those that were waiting", func(t *testing.T) {
		r := newRig(narrow, stub.After(s, ok))
		earlier := make(chan []stub.Result)
		go func() { earlier <- stub.Together(2, func(int) stub.Result { return r.post() }) }()
		synctest.Wait()
		require.NoError(t, r.Reload(resilienthttp.WithDefault(observing(narrow))))
		stub.Together(5, func(int) (last stub.Result) {
			for range 10 {
				last = r.post()
				assert.Equal(t, s, last.Took)
			}
			return last
		})
		for _, got := range <-earlier {
			assert.LessOrEqual(t, got.Took, 2*s)
		}
	})
	inBubble(t, "enforcing starts with no backlog", func(t *testing.T) {
		r := newRig(observing(narrow), ok)
		stub.Together(50, func(int) stub.Result { return r.post() })
		require.NoError(t, r.Reload(resilienthttp.WithDefault(narrow)))
		assert.Zero(t, r.post().Took)
	})
}

func TestExplainSaysWhatWouldHaveHappened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(observing(func(p *policy) { p.Timeout.Attempt = s }), ok, stub.After(2*s, ok))
		r.get()
		ctx, why := resilienthttp.Explain(t.Context())
		stub.Get(ctx, r, stub.URL)
		assert.Equal(t, `GET "api.test"
   1.000s  would have timed out (Timeout.Attempt is 1s)
   2.000s  attempt 1: 200 after 2s
   2.000s  would have been retried: timeout
   2.000s  would have fallen back on a stale answer
   2.000s  200 after 2s
`, why.String())
	})
}
