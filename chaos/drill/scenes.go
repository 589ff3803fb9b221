package drill

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"testing/synctest"
	"time"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/chaos"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/neterr"
	"github.com/resilienthttp/resilienthttp/transport"
)

// The size of the scenes.
const (
	blips     = 20
	hungCalls = 120 // enough to fill the slots and the queue of a usual MaxConcurrent
)

// What a policy must stay within.
const (
	maxAttempts = 10               // requests for one call
	maxCalls    = 100              // calls before the breaker opens, or closes
	maxHang     = time.Hour        // wait for a host that hangs
	maxRecovery = 10 * time.Minute // refusal of a host that is well again
	minSpread   = time.Microsecond // between the shortest and the longest backoff
)

var unavailable = chaos.Fault{Status: http.StatusServiceUnavailable}

// blip fails the first request of each call.
func blip(s *stage) Results {
	if s.policy.Retry.Disabled || s.policy.Retry.MaxAttempts == 1 {
		return Results{skip(Retry, "a blip is ridden out"), skip(Retry, "retries are jittered")}
	}
	var answered int
	var delays []time.Duration
	var withheld string
	for range blips {
		s.pause()
		s.inject(unavailable)
		s.once.Store(true)
		ctx, why := resilienthttp.Explain(s.t.Context())
		r := s.call(ctx)
		if r.fresh() {
			answered++
		}
		for _, step := range why.Calls()[0].Steps {
			if step.Reason == transport.ReasonBackoff && r.requests > 1 {
				delays = append(delays, step.Duration)
			} else if step.Kind == transport.KindRetryWithheld {
				withheld = ", retries withheld: " + string(step.Reason)
			}
		}
	}
	return Results{
		judge(answered == blips, Retry, "a blip is ridden out", "%d of %d calls answered%s", answered, blips, withheld),
		jittered(delays),
	}
}

func jittered(delays []time.Duration) Result {
	const check = "retries are jittered"
	if len(delays) < 2 {
		return judge(false, Retry, check, "%d came after a delay", len(delays))
	}
	least, most := slices.Min(delays), slices.Max(delays)
	return judge(most-least >= minSpread, Retry, check, "delays from %v to %v", round(least), round(most))
}

// bounded counts the requests of one call to a host that has never answered. Had the host just
// answered, the failures would point at the call, and its retries might stop short of MaxAttempts.
func bounded(s *stage) Results {
	s.inject(unavailable)
	sent := s.call(resilienthttp.WithPatience(s.t.Context(), 0)).requests
	var unless string
	if s.policy.Patience > 0 {
		unless = ", but for those that its Patience adds"
	}
	return Results{judge(sent <= maxAttempts, Retry, "retries are bounded", "at most %d requests for a call%s", sent, unless)}
}

// outage fails every request until the breaker opens, and then none.
func outage(s *stage) Results {
	ctx := s.t.Context()
	s.call(ctx) // for the stale cache to keep
	s.inject(unavailable)
	first := s.get(ctx, s.host)

	calls := 1
	for ; calls < maxCalls && !s.open.Load(); calls++ {
		s.pause()
		s.call(ctx)
	}
	opened := s.opened(calls)
	closed := skip(Breaker, "the breaker closes")
	if opened.Status == Pass {
		closed = s.recovers(Breaker, closed.Check)
	}
	return Results{s.fellBack(first), opened, closed}
}

func (s *stage) fellBack(r reply) Result {
	const check = "a fallback answers"
	switch {
	case !s.hasFallback():
		return skip(Fallback, check)
	case r.stale && s.policy.Fallback.MaxStale == fallback.AsServerAllows:
		return judge(true, Fallback, check, "with a stale copy, if the host offers its answers for reuse")
	case r.stale:
		return judge(true, Fallback, check, "with a stale copy")
	case r.status == standInStatus:
		return judge(true, Fallback, check, "the call reached Fallback.Respond")
	case s.uncached.Load():
		return Result{Pattern: Fallback, Check: "no fallback", Detail: "a health check or a watch never gets a stale copy", Status: Gap}
	}
	return judge(false, Fallback, check, "the failure reached the caller")
}

// opened checks that the breaker refuses one more call. That call's deadline is too short for it to wait for a probe.
func (s *stage) opened(calls int) Result {
	const check = "the breaker opens"
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Microsecond)
	defer cancel()
	if r := s.call(ctx); !errors.Is(r.err, breaker.ErrOpen) {
		return judge(false, Breaker, check, "it refuses nothing after %d failed calls", calls)
	}
	return judge(true, Breaker, check, "after %d failed calls", calls)
}

// recovers ends the faults, and calls the host until it answers and the breaker has closed.
func (s *stage) recovers(pattern Pattern, check string) Result {
	s.inject()
	var shut time.Duration // how long calls were refused or kept waiting, not counting the drill's own pauses
	for calls := 1; calls <= maxCalls; calls++ {
		s.pause()
		r := s.call(s.t.Context())
		var wait time.Duration
		if refusal, ok := errors.AsType[*transport.RejectedError](r.err); ok && errors.Is(r.err, breaker.ErrOpen) {
			wait = refusal.RetryAfter
		}
		if wait > maxRecovery-shut-r.took {
			return judge(false, pattern, check, "a well host is refused for more than %v", maxRecovery)
		}
		if shut += wait + r.took; wait > 0 {
			time.Sleep(wait)
			r = s.call(s.t.Context())
		}
		if r.fresh() && !s.open.Load() {
			return judge(true, pattern, check, "at call %d, within %v", calls, round(shut+time.Duration(calls)*s.pace()))
		}
	}
	return judge(false, pattern, check, "not after %d calls to a well host", maxCalls)
}

// hang piles calls with no deadline onto a host that never answers.
func hang(s *stage) Results {
	ctx, giveUp := context.WithCancel(s.t.Context()) // a deadline would take the place of Timeout.Total
	defer giveUp()
	time.AfterFunc(maxHang, giveUp)
	s.inject(chaos.Fault{Hang: true})

	replies := make([]reply, hungCalls)
	var wg sync.WaitGroup
	for i := range replies {
		wg.Go(func() { replies[i] = s.call(ctx) })
		synctest.Wait()
	}
	unharmed := s.othersUnharmed()
	wg.Wait()

	for _, w := range slices.Concat(s.limits[0].Windows, s.limits[1].Windows) {
		time.Sleep(w.Per) // the hung calls have used up the window's quota
	}
	return Results{timedOut(replies), unharmed, s.recovers(Bulkhead, "calls pass after a hang")}
}

func timedOut(replies []reply) Result {
	const check = "calls time out"
	var longest time.Duration
	for _, r := range replies {
		longest = max(longest, r.took)
	}
	if longest >= maxHang || !neterr.IsTimeout(replies[0].err) {
		return judge(false, Timeout, check, "no timeout after %v", round(longest))
	}
	return judge(true, Timeout, check, "after at most %v", round(longest))
}

func (s *stage) othersUnharmed() Result {
	unharmed := 0
	for _, host := range s.others {
		if r := s.get(s.t.Context(), host); r.fresh() && r.took == 0 {
			unharmed++
		}
	}
	return judge(unharmed == len(s.others), Bulkhead, "other hosts are unharmed",
		"%d of %d answered at once beside %d calls to a hung host", unharmed, len(s.others), hungCalls)
}

// round keeps about three digits.
func round(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}
