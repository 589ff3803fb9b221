package transport

import (
	"cmp"
	"os"
	"strconv"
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
	RuleNewEndpoints RuleName = "new_endpoints" // a reload has changed where the calls go
	RuleOperator     RuleName = "operator"      // SetBreaker or SetLevel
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

// Why an attempt that failed for [ReasonConnection] got no connection.
const (
	RuleLookup      RuleName = "lookup_failed"
	RuleDialRefused RuleName = "dial_refused"
	RuleDial        RuleName = "dial_failed" // in any other way
	RuleCertificate RuleName = "certificate"
)

// ruleWords says each rule in words. Any other name is that of a time limit.
var ruleWords = map[RuleName]string{
	RuleOutage:        "$failures and no success in $span",
	RuleFailures:      "$failures in a row",
	RuleFailureRatio:  "$failures in $span, over $name",
	RuleProbeFailed:   "a probe failed",
	RuleRecovered:     "the host answers again",
	RuleNewEndpoints:  "a reload has changed the endpoints",
	RuleOperator:      "set by an operator",
	RuleMaxConcurrent: "$name is $count",
	RuleMaxQueue:      "$name is $count",
	RuleDemand:        "an automatic limit of $count in flight",
	RuleSilence:       "held to $count in flight, as the host has answered nothing for $span",
	RuleShare:         "the partition's share is $count in flight",
	RuleQueueing:      "cut to $count in flight, as the host was too slow with more",
	RuleShedding:      "cut to $count in flight, as the host answered 503 to more",
	RuleMaxWait:       "its turn would come in $span, past $name",
	RuleLateTurn:      "its turn would come in $span, too late for an answer",
	RuleStrict:        "$name is set",
	RuleDeadline:      "the caller's deadline",
	RuleLookup:        "the name was not resolved",
	RuleDialRefused:   "the connection was refused",
	RuleDial:          "the address could not be reached",
	RuleCertificate:   "the certificate was not accepted",
}

// String returns the rule in words, such as "212 failures and no success in 4.1s".
func (r Rule) String() string {
	if r.Name == "" {
		return ""
	}
	count := strconv.Itoa(r.Count)
	values := map[string]string{"name": string(r.Name), "count": count, "failures": count + " failures", "span": round(r.Span).String()}
	if r.Count == 1 {
		values["failures"] = "1 failure"
	}
	return os.Expand(cmp.Or(ruleWords[r.Name], "$name is $span"), func(key string) string { return values[key] })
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
