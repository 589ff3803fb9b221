package metrics

import (
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/resilienthttp/resilienthttp/transport"
)

type reasons = []transport.Reason

var (
	limits      = reasons{transport.ReasonRateLimited, transport.ReasonQuota}
	queues      = slices.Concat(limits, reasons{transport.ReasonBreakerOpen, transport.ReasonBulkheadFull})
	waits       = slices.Concat(queues, reasons{transport.ReasonBackoff, transport.ReasonShared, transport.ReasonLookup})
	faults      = reasons{transport.ReasonTimeout, transport.ReasonConnection}
	storeFaults = slices.Concat(faults, reasons{transport.ReasonDenied, transport.ReasonError})
)

// reasonCounters is the counters that have the labels host and reason, with the reasons that each can have.
var reasonCounters = []struct {
	kind       transport.Kind
	name, help string
	reasons    reasons
}{
	{transport.KindRetry, "retries_total", "Retries sent, by what had failed.",
		slices.Concat(faults, reasons{transport.ReasonStatus, transport.ReasonThrottled, transport.ReasonOverdue})},
	{transport.KindRetryWithheld, "retries_withheld_total", "Failed attempts that were not retried.", reasons{
		transport.ReasonAttempts, transport.ReasonUnsafe, transport.ReasonBody, transport.ReasonBudget,
		transport.ReasonDeadline, transport.ReasonRetryAfter, transport.ReasonBreakerOpen, transport.ReasonRateLimited}},
	{transport.KindHedge, "hedges_total", "Hedges that were due: won, lost, or why not sent.", reasons{
		transport.ReasonWon, transport.ReasonLost, transport.ReasonBudget, transport.ReasonFailing, transport.ReasonBulkheadFull, transport.ReasonRateLimited}},
	{transport.KindBodyFailure, "body_failures_total", "Response bodies that the host cut or stalled.", faults},
	{transport.KindResume, "resumes_total", "Tries at going on with a broken body: resumed, or why not.",
		reasons{transport.ReasonResumed, transport.ReasonBudget, transport.ReasonChanged, transport.ReasonError}},
	{transport.KindCoalesced, "coalesced_total", "Calls that waited for another's request, by whether they shared its result.",
		reasons{transport.ReasonShared, transport.ReasonNotShared}},
	{transport.KindRefusal, "refusals_total", "Local refusals, also those that a fallback then answered.",
		slices.Concat(queues, reasons{transport.ReasonFleetDown, transport.ReasonShed})},
	{transport.KindWait, "waits_total", "Waits, by what they were for.", waits},
	{transport.KindPaced, "paced_total", "Waits for a rate limit or a quota that ended in a request.", limits},
	{transport.KindFleet, "fleet_changes_total", "Times that a fleet's store began to fail, or resumed.",
		slices.Concat(storeFaults, reasons{transport.ReasonResumed})},
	{transport.KindFleetBypassed, "fleet_bypassed_total", "Attempts sent or refused without the fleet's store, by how it fails.", storeFaults},
	{transport.KindEndpoint, "endpoint_changes_total", "Times that an endpoint began a rest, or resumed.",
		reasons{transport.ReasonFailing, transport.ReasonSlow, transport.ReasonResumed}},
	{transport.KindWouldRefuse, "would_refuse_total", "Calls that an observe-only breaker would have refused.", reasons{transport.ReasonBreakerOpen}},
	{transport.KindNotStored, "cache_not_stored_total", "200 answers that the stale cache did not keep.", reasons{
		transport.ReasonForbidden, transport.ReasonHealthCheck, transport.ReasonCredentials, transport.ReasonLongPoll, transport.ReasonNoRoom,
		transport.ReasonTooLarge, transport.ReasonStream, transport.ReasonIncomplete, transport.ReasonSuperseded}},
}

// zero makes a host's counters exist. Prometheus sees no increase in a series that
// begins at 1, and so would miss the first event of each.
func (c *Collector) zero(host string) {
	if _, done := c.zeroed.LoadOrStore(host, nil); done {
		return
	}
	create := func(vec *prometheus.CounterVec, all reasons) {
		for _, why := range all {
			vec.WithLabelValues(host, string(why))
		}
	}
	for _, spec := range reasonCounters {
		create(c.byReason[spec.kind], spec.reasons)
	}
	create(c.pacedFor, limits)
	create(c.waitedFor, waits)
	for _, from := range breakerStates {
		for _, to := range breakerStates {
			if from != to && (from != transport.BreakerClosed || to != transport.BreakerHalfOpen) {
				c.transitions.WithLabelValues(host, string(from), string(to))
			}
		}
	}
}

// zeroCalls does the same for the bad outcomes of a method that a host is called with.
func (c *Collector) zeroCalls(host, method string) {
	for _, outcome := range []transport.Outcome{transport.OutcomeRefused, transport.OutcomeTimeout, transport.OutcomeError} {
		c.calls.WithLabelValues(host, method, codeLabel(0), string(outcome))
	}
	if method == http.MethodGet {
		c.calls.WithLabelValues(host, method, codeLabel(http.StatusOK), string(transport.OutcomeStale))
	}
}
