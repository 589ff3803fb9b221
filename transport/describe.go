package transport

import (
	"cmp"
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
	took, why := round(e.Duration), cmp.Or(reasonWords[e.Reason], spaced(e.Reason))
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
		return fmt.Sprintf("waited %v %s", took, cmp.Or(waitWords[e.Reason], "for "+why))
	case KindRetry:
		return fmt.Sprintf("retried after %v: %s", took, why)
	case KindRetryWithheld:
		return "no retry: " + why
	case KindRefusal:
		return "refused: " + why
	case KindWouldRefuse:
		return "would have been refused: " + why
	case KindWouldWait:
		return "would have waited " + waitWords[e.Reason]
	case KindWouldTimeOut:
		return "would have timed out"
	case KindWouldRetry:
		return "would have been retried: " + why
	case KindWouldFallBack:
		return "would have fallen back on " + why
	case KindBreaker:
		return fmt.Sprintf("breaker went from %s to %s", e.From, e.To)
	case KindEndpoint:
		return fmt.Sprintf("endpoint %q: %s", e.Endpoint, why)
	}
	return spaced(e.Kind) + ": " + why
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

// reasonWords holds the reasons whose label does not speak for itself.
var reasonWords = map[Reason]string{
	ReasonConnection: "connection error",
	ReasonStale:      "a stale answer",
	ReasonRespond:    "Fallback.Respond",
	ReasonAttempts:   "all attempts are used",
	ReasonUnsafe:     "the request may have taken effect",
	ReasonBody:       "the request body cannot be replayed",
	ReasonBudget:     "the host's budget is spent",
	ReasonFutile:     "retries of such requests have not helped lately",
	ReasonDeadline:   "no time is left",
	ReasonRetryAfter: "the host asks for a wait past Retry.MaxRetryAfter",
}

// waitWords says what a wait was for.
var waitWords = map[Reason]string{
	ReasonBackoff:      "before a retry",
	ReasonBreakerOpen:  "for the breaker",
	ReasonBulkheadFull: "for a slot",
	ReasonRateLimited:  "for the rate limit",
	ReasonQuota:        "for the host's quota",
	ReasonBudget:       "for the retry budget",
	ReasonFleetDown:    "for the fleet's store",
	ReasonShared:       "for a shared request",
	ReasonLookup:       "for the host's addresses",
}

// spaced turns a label, such as "breaker_open", into words.
func spaced[Label ~string](label Label) string { return strings.ReplaceAll(string(label), "_", " ") }
