package drill

import (
	"cmp"
	"fmt"
	"net/http"
	"reflect"
	"time"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/balance"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/timelimit"
)

// gaps reports what the policy leaves uncovered.
func gaps(s *stage) (found Results) {
	p := s.policy
	gap := func(is bool, pattern Pattern, check, detail string) {
		if is {
			found = append(found, Result{Pattern: pattern, Check: check, Detail: detail, Status: Gap})
		}
	}
	gap(!s.hasFallback(), Fallback, "no fallback", "every failure reaches the caller")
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

func (s *stage) hasFallback() bool {
	c := s.policy.Fallback
	keepsCopies := c.MaxStale != 0 && s.method == http.MethodGet
	return !c.Disabled && (keepsCopies || c.Respond != nil)
}

func hasRateLimit(p resilienthttp.Policy) bool {
	return !p.Limiter.Disabled && (p.Limiter.Rate > 0 || len(p.Limiter.Windows) > 0 || p.Limiter.FollowServer)
}

// settings returns the settings of p that bear on each pattern.
func settings(p resilienthttp.Policy) map[Pattern]string {
	unless := func(disabled bool, format string, args ...any) string {
		if disabled {
			return "disabled"
		}
		return fmt.Sprintf(format, args...)
	}
	stale := p.Fallback.MaxStale.String()
	if p.Fallback.MaxStale == fallback.AsServerAllows {
		stale = "auto"
	}
	return map[Pattern]string{
		Timeout: unless(p.Timeout.Disabled, "total=%v attempt=%v connect=%v", orAuto(p.Timeout.Total), orAuto(p.Timeout.Attempt), p.Timeout.Connect),
		Retry:   unless(p.Retry.Disabled, "attempts=%d base=%v max=%v", p.Retry.MaxAttempts, p.Retry.BaseDelay, p.Retry.MaxDelay),
		Breaker: unless(p.Breaker.Disabled, "failures=%v cooldown=%v probes=%d observe_only=%t",
			orAuto(p.Breaker.Failures), orAuto(p.Breaker.Cooldown), p.Breaker.Probes, p.Breaker.ObserveOnly),
		Bulkhead:  unless(p.Bulkhead.Disabled, "concurrent=%v queue=%d", orAuto(p.Bulkhead.MaxConcurrent), p.Bulkhead.MaxQueue),
		Fallback:  unless(p.Fallback.Disabled, "stale=%v respond=%t", stale, p.Fallback.Respond != nil),
		RateLimit: unless(p.Limiter.Disabled, "rate=%v windows=%d follow_server=%t", p.Limiter.Rate, len(p.Limiter.Windows), p.Limiter.FollowServer),
	}
}

func orAuto[T int | time.Duration](value T) any {
	if value == 0 {
		return "auto"
	}
	return value
}

// standInStatus marks the answer of the stand-in for a Responder.
const standInStatus = http.StatusNonAuthoritativeInfo

// isolatedPolicies returns the policies of opts by pattern, less all that could reach the
// network or have side effects: the user's functions but Classify, fleet stores and endpoints.
func isolatedPolicies(opts []resilienthttp.Option) map[string]resilienthttp.Policy {
	policies := resilienthttp.New(healthyHost{}, opts...).Policies()
	for pattern, given := range policies {
		p := given
		keepOnlyValues(reflect.ValueOf(&p).Elem())
		p.Classify, p.Balance = given.Classify, balance.DefaultConfig() // faults strike a host by its name
		if given.Fallback.Respond != nil {
			p.Fallback.Respond = func(*http.Request, fallback.Cause) *http.Response {
				return &http.Response{StatusCode: standInStatus}
			}
		}
		policies[pattern] = p
	}
	return policies
}

// keepOnlyValues clears each field through which a user's code could be reached.
// It goes by kind and not by name, so that it covers any field of Policy.
func keepOnlyValues(v reflect.Value) {
	switch v.Kind() {
	case reflect.Func, reflect.Interface, reflect.Pointer, reflect.Chan:
		v.SetZero()
	case reflect.Struct:
		for _, field := range v.Fields() {
			keepOnlyValues(field)
		}
	}
}
