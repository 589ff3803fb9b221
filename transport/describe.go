package transport

import (
	"fmt"
	"strconv"
	"strings"
)

// String describes e in one line, for people. It leaves out the host and the method.
func (e Event) String() string {
	if e.Rule.Name == "" {
		return e.describe()
	}
	return fmt.Sprintf("%s (%v)", e.describe(), e.Rule)
}

func (e Event) describe() string {
	took, why := round(e.Duration), e.Reason.words()
	switch e.Kind {
	case KindCall:
		return fmt.Sprintf("%s after %v", e.outcome(), took)
	case KindAttempt:
		var to string
		if e.Endpoint != "" {
			to = " to " + strconv.Quote(e.Endpoint)
		}
		if e.Status != 0 {
			why = strconv.Itoa(e.Status)
		}
		return fmt.Sprintf("attempt %d%s: %s after %v", e.Attempt, to, why, took)
	case KindWait, KindPaced:
		return fmt.Sprintf("waited %v %s", took, e.Reason.awaited())
	case KindRetry:
		return fmt.Sprintf("retried after %v: %s", took, why)
	case KindRetryWithheld:
		return "no retry: " + why
	case KindRefusal:
		return "refused: " + why
	case KindBreaker:
		return fmt.Sprintf("breaker went from %s to %s", e.From, e.To)
	case KindEndpoint:
		return fmt.Sprintf("endpoint %q: %s", e.Endpoint, why)
	}
	return Reason(e.Kind).words() + ": " + why
}

func (e Event) outcome() string {
	switch e.Outcome {
	case OutcomeFresh:
		return strconv.Itoa(e.Status)
	case OutcomeStale, OutcomeFallback:
		return fmt.Sprintf("%s %d", e.Outcome, e.Status)
	}
	return string(e.Outcome)
}

func (r Reason) words() string {
	switch r {
	case ReasonConnection:
		return "connection error"
	case ReasonAttempts:
		return "all attempts are used"
	case ReasonUnsafe:
		return "the request may have taken effect"
	case ReasonBody:
		return "the request body cannot be replayed"
	case ReasonBudget:
		return "the host's budget is spent"
	case ReasonFutile:
		return "retries of such requests have not helped lately"
	case ReasonDeadline:
		return "no time is left"
	case ReasonRetryAfter:
		return "the host asks for a wait past Retry.MaxRetryAfter"
	}
	return strings.ReplaceAll(string(r), "_", " ")
}

func (r Reason) awaited() string {
	switch r {
	case ReasonBackoff:
		return "before a retry"
	case ReasonBreakerOpen:
		return "for the breaker"
	case ReasonBulkheadFull:
		return "for a slot"
	case ReasonRateLimited:
		return "for the rate limit"
	case ReasonQuota:
		return "for the host's quota"
	case ReasonBudget:
		return "for the retry budget"
	case ReasonFleetDown:
		return "for the fleet's store"
	case ReasonShared:
		return "for a shared request"
	case ReasonLookup:
		return "for the host's addresses"
	}
	return "for " + r.words()
}
