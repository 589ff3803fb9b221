package drill

import (
	"cmp"
	"fmt"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/timelimit"
)

// gaps reports what p leaves uncovered for calls with the given method.
func gaps(p resilienthttp.Policy, method string) (found Results) {
	gap := func(is bool, pattern Pattern, check, detail string) {
		if is {
			found = append(found, Result{Pattern: pattern, Check: check, Detail: detail, Status: Gap})
		}
	}
	gap(!hasFallback(p, method), Fallback, "no fallback", "every failure reaches the caller")
	burst := "a burst reaches the host all at once"
	if !p.Bulkhead.Disabled && (p.Bulkhead.MaxConcurrent > 0 || p.Bulkhead.Adaptive) {
		burst = "only the bulkhead holds back a burst"
	}
	gap(!hasRateLimit(p), RateLimit, "no rate limit", burst)

	const disabled = "a layer is disabled"
	gap(p.Timeout.Disabled, Timeout, disabled, "only the caller's deadline ends a call")
	gap(p.Retry.Disabled || p.Retry.MaxAttempts == 1, Retry, disabled, "one lost request fails its call")
	gap(p.Breaker.Disabled, Breaker, disabled, "a host that is down gets every call")
	gap(p.Bulkhead.Disabled, Bulkhead, disabled, "calls to a slow host pile up without limit")

	nested := func(inner string, limit time.Duration, outer string, parent time.Duration) {
		gap(!p.Timeout.Disabled && limit >= parent, Timeout, "a timeout is not below its parent's",
			fmt.Sprintf("Timeout.%s is %v and Timeout.%s is %v", inner, limit, outer, parent))
	}
	total := cmp.Or(p.Timeout.Total, timelimit.Least(p.Timeout.Attempt, 0))
	nested("Attempt", p.Timeout.Attempt, "Total", total)
	if p.Timeout.Attempt > 0 && p.Timeout.Attempt < total {
		nested("Connect", p.Timeout.Connect, "Attempt", p.Timeout.Attempt)
	} else {
		nested("Connect", p.Timeout.Connect, "Total", total)
	}
	return found
}

func hasFallback(p resilienthttp.Policy, method string) bool {
	return !p.Fallback.Disabled && (p.Fallback.MaxStale != 0 && method == http.MethodGet || p.Fallback.Respond != nil)
}

func hasRateLimit(p resilienthttp.Policy) bool {
	return !p.Limiter.Disabled && (p.Limiter.Rate > 0 || len(p.Limiter.Windows) > 0 || p.Limiter.FollowServer)
}

// describe returns the settings of p that bear on pattern.
func describe(pattern Pattern, p resilienthttp.Policy) string {
	settings := func(disabled bool, format string, args ...any) string {
		if disabled {
			return "disabled"
		}
		return fmt.Sprintf(format, args...)
	}
	switch pattern {
	case Timeout:
		c := p.Timeout
		return settings(c.Disabled, "total=%v attempt=%v connect=%v", orAuto(c.Total), orAuto(c.Attempt), c.Connect)
	case Retry:
		c := p.Retry
		return settings(c.Disabled, "attempts=%d base=%v max=%v", c.MaxAttempts, c.BaseDelay, c.MaxDelay)
	case Breaker:
		c := p.Breaker
		return settings(c.Disabled, "failures=%v cooldown=%v probes=%d observe_only=%t", orAuto(c.Failures), orAuto(c.Cooldown), c.Probes, c.ObserveOnly)
	case Bulkhead:
		c := p.Bulkhead
		return settings(c.Disabled, "concurrent=%v queue=%d", orAuto(c.MaxConcurrent), c.MaxQueue)
	case Fallback:
		c := p.Fallback
		stale := c.MaxStale.String()
		if c.MaxStale == fallback.AsServerAllows {
			stale = "auto"
		}
		return settings(c.Disabled, "stale=%v respond=%t", stale, c.Respond != nil)
	}
	c := p.Limiter
	return settings(c.Disabled, "rate=%v windows=%d follow_server=%t", c.Rate, len(c.Windows), c.FollowServer)
}

func orAuto[T int | time.Duration](value T) any {
	if value == 0 {
		return "auto"
	}
	return value
}
