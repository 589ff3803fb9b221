package transport

import (
	"fmt"
	"time"
)

// Rule says which rule made a decision, with the figures behind it. Its name says what
// Count and Span are. The zero value is no rule.
type Rule struct {
	Name  RuleName
	Count int
	Span  time.Duration
}

// RuleName is a word from a fixed list. A rule that the user sets is named after its
// policy field. That of a time limit is the [TimeoutError.Field], with the limit as its Span.
type RuleName string

// The rules of the breaker.
const (
	RuleOutage       RuleName = "outage"               // Count failures and no success in Span
	RuleFailures     RuleName = "Breaker.Failures"     // Count failures in a row
	RuleFailureRatio RuleName = "Breaker.FailureRatio" // Count failures in Span were too large a share
	RuleProbeFailed  RuleName = "probe_failed"
	RuleRecovered    RuleName = "recovered"
	RuleOperator     RuleName = "operator" // SetBreaker or SetLevel
)

// The rules of the bulkhead. Count is the limit.
const (
	RuleMaxConcurrent RuleName = "Bulkhead.MaxConcurrent"
	RuleMaxQueue      RuleName = "Bulkhead.MaxQueue"
	RuleDemand        RuleName = "demand"   // the automatic limit, while nothing has brought it down
	RuleSilence       RuleName = "silence"  // the host has answered nothing for Span
	RuleShare         RuleName = "share"    // a partition's part of the limit
	RuleQueueing      RuleName = "queueing" // the host was too slow with more in flight
	RuleShedding      RuleName = "shedding" // the host answered 503 with more in flight
)

// The rules of the limiter, and the caller's own.
const (
	RuleMaxWait  RuleName = "Limiter.MaxWait" // the call's turn would come in Span, which is past that limit
	RuleLateTurn RuleName = "late_turn"       // its turn would come in Span, too late for an answer
	RuleStrict   RuleName = "Limiter.Fleet.Strict"
	RuleDeadline RuleName = "deadline"
)

// String returns the rule in words, such as "212 failures and no success in 4.1s".
func (r Rule) String() string {
	span, failures := round(r.Span), fmt.Sprint(r.Count, " failures")
	if r.Count == 1 {
		failures = "1 failure"
	}
	switch r.Name {
	case "":
		return ""
	case RuleOutage:
		return fmt.Sprintf("%s and no success in %v", failures, span)
	case RuleSilence:
		return fmt.Sprintf("held to %d in flight, as the host has answered nothing for %v", r.Count, span)
	case RuleFailures:
		return failures + " in a row"
	case RuleFailureRatio:
		return fmt.Sprintf("%s in %v, over %s", failures, span, r.Name)
	case RuleProbeFailed:
		return "a probe failed"
	case RuleRecovered:
		return "the host answers again"
	case RuleOperator:
		return "set by an operator"
	case RuleMaxConcurrent, RuleMaxQueue:
		return fmt.Sprintf("%s is %d", r.Name, r.Count)
	case RuleDemand:
		return fmt.Sprintf("an automatic limit of %d in flight", r.Count)
	case RuleShare:
		return fmt.Sprintf("the partition's share is %d in flight", r.Count)
	case RuleQueueing:
		return fmt.Sprintf("cut to %d in flight, as the host was too slow with more", r.Count)
	case RuleShedding:
		return fmt.Sprintf("cut to %d in flight, as the host answered 503 to more", r.Count)
	case RuleMaxWait:
		return fmt.Sprintf("its turn would come in %v, past %s", span, r.Name)
	case RuleLateTurn:
		return fmt.Sprintf("its turn would come in %v, too late for an answer", span)
	case RuleStrict:
		return string(r.Name) + " is set"
	case RuleDeadline:
		return "the caller's deadline"
	}
	return fmt.Sprintf("%s is %v", r.Name, span)
}

// round keeps about as many digits as a reader wants.
func round(d time.Duration) time.Duration {
	switch {
	case d >= time.Second:
		return d.Round(100 * time.Millisecond)
	case d >= time.Millisecond:
		return d.Round(time.Millisecond)
	}
	return d.Round(time.Microsecond)
}
