package property_test

import (
	"time"

	"pgregory.net/rapid"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/limiter"
)

const ms = time.Millisecond

// plan is a policy, and the calls that are made under it.
type plan struct {
	Limits limits
	Calls  []call
	// Panics says which invocations of the user's hooks panic. The observer, the
	// classifier, the key function and the responder are counted together.
	Panics []int
}

// limits are the numbers that a user has set. Zero leaves a field automatic.
type limits struct {
	Slots, Queue, Burst, PerSecond, Attempts, Failures, Probes int
	Rate                                                       float64
	Total, Attempt, BreakerWait, HedgeDelay                    time.Duration
	Respond                                                    bool
}

// call is what one caller does, and what the host does to each of its attempts.
type call struct {
	Gap                time.Duration // since the call before
	Host, Path, Tenant string
	Kind               string
	Deadline, Cancel   time.Duration // zero for none
	Handling           string        // of the response body
	Steps              []step        // the last one repeats
}

type step struct {
	Delay  time.Duration
	Result string
	Body   string
}

func drawPlan(t *rapid.T) plan {
	p := plan{
		Limits: limits{
			Slots:       oneOf(t, "slots", 0, 1, 2, 5),
			Queue:       oneOf(t, "queue", 100, 0, 2),
			Rate:        oneOf(t, "rate", 0, 0, 2, 50.0),
			Burst:       oneOf(t, "burst", 1, 4),
			PerSecond:   oneOf(t, "per second", 0, 0, 3),
			Attempts:    oneOf(t, "attempts", 3, 1, 5),
			Failures:    oneOf(t, "failures", 0, 1, 3),
			Probes:      oneOf(t, "probes", 1, 3),
			Total:       oneOf(t, "total", 0, 0, time.Second),
			Attempt:     oneOf(t, "attempt", 0, 0, 100*ms),
			BreakerWait: oneOf(t, "breaker wait", 0, 0, 2*time.Second),
			HedgeDelay:  oneOf(t, "hedge delay", 0, 10*ms),
			Respond:     rarely(t, "respond"),
		},
		Calls: rapid.SliceOfN(rapid.Custom(drawCall), oneOf(t, "fewest calls", 1, 10, 30), 60).Draw(t, "calls"),
	}
	if rarely(t, "hooks panic") {
		p.Panics = rapid.SliceOfN(rapid.IntRange(1, 150), 1, 20).Draw(t, "panics")
	}
	return p
}

// The times are few and round, so that events often fall on the same instant.
func drawCall(t *rapid.T) call {
	return call{
		Gap:      oneOf(t, "gap", 0, 0, 10*ms, 100*ms, time.Second, 5*time.Second),
		Host:     oneOf(t, "host", hosts[0], hosts[0], hosts[0], hosts[1]),
		Path:     oneOf(t, "path", "/a", "/b"),
		Tenant:   oneOf(t, "tenant", "ann", "bob", ""),
		Kind:     oneOf(t, "kind", "GET", "GET", "GET", "POST", "keyed POST", "safe POST", "PUT", "DELETE", "one-shot PUT"),
		Deadline: oneOf(t, "deadline", 0, 0, 10*ms, 100*ms, time.Second, 25*time.Second),
		Cancel:   oneOf(t, "cancel", 0, 0, 0, 1, 10*ms, 100*ms, time.Second),
		Handling: oneOf(t, "handling", "read", "read", "close", "abandon", "read and abandon", "close while reading"),
		Steps: rapid.SliceOfN(rapid.Custom(func(t *rapid.T) step {
			return step{
				Delay:  oneOf(t, "delay", 0, 10*ms, 100*ms, time.Second, 10*time.Second, time.Hour),
				Result: oneOf(t, "result", "200", "200", "503", "500", "429", "409", "last of quota", "refused", "reset", "panic"),
				Body:   oneOf(t, "body", "whole", "whole", "slow", "cut", "stalled", "empty"),
			}
		}), 1, 3).Draw(t, "steps"),
	}
}

var hosts = []string{"one.test", "two.test"}

func (l limits) apply(p *resilienthttp.Policy) {
	p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = l.Slots, l.Queue
	p.Limiter.Rate, p.Limiter.Burst = l.Rate, l.Burst
	if l.PerSecond > 0 {
		p.Limiter.Windows = []limiter.Window{{Count: l.PerSecond, Per: time.Second}}
	}
	p.Retry.MaxAttempts, p.Retry.Hedge.Delay = l.Attempts, l.HedgeDelay
	p.Breaker.Failures, p.Breaker.Probes, p.Breaker.MaxWait = l.Failures, l.Probes, l.BreakerWait
	p.Timeout.Total, p.Timeout.Attempt = l.Total, l.Attempt
	p.Fallback.MaxStale = 5 * time.Minute
	if l.Respond {
		p.Fallback.Respond = fallback.Fixed("text/plain", fixedAnswer)
	}
}

const fixedAnswer = "fixed"
