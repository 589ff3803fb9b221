package metrics

import (
	"net/http"
	"slices"

	"github.com/resilienthttp/resilienthttp/transport"
)

type reasons = []transport.Reason

var (
	limits      = reasons{transport.ReasonRateLimited, transport.ReasonQuota}
	queues      = slices.Concat(limits, reasons{transport.ReasonBreakerOpen, transport.ReasonBulkheadFull})
	faults      = reasons{transport.ReasonTimeout, transport.ReasonConnection}
	retried     = slices.Concat(faults, reasons{transport.ReasonStatus, transport.ReasonThrottled})
	foreseen    = reasons{transport.ReasonBreakerOpen, transport.ReasonRateLimited, transport.ReasonBulkheadFull}
	storeFaults = slices.Concat(faults, reasons{transport.ReasonDenied, transport.ReasonError})
)

// always stands among a client's features for what needs none.
const always transport.Kind = ""

// possible lists, for each of [transport.Status].Features, the kinds of event that
// the feature can cause, and the reasons that those can have.
var possible = map[transport.Kind]map[transport.Kind]reasons{
	always: {
		transport.KindBodyFailure: faults,
		transport.KindRefusal:     {transport.ReasonBulkheadFull, transport.ReasonShed},
		transport.KindWait:        {transport.ReasonBulkheadFull},
	},
	transport.KindRetry: {
		transport.KindRetry: retried,
		transport.KindRetryWithheld: {
			transport.ReasonAttempts, transport.ReasonUnsafe, transport.ReasonBody, transport.ReasonBudget,
			transport.ReasonFutile, transport.ReasonDeadline, transport.ReasonRetryAfter, transport.ReasonBreakerOpen},
		transport.KindWait: {transport.ReasonBackoff, transport.ReasonBudget},
	},
	transport.KindResume:  {transport.KindResume: {transport.ReasonResumed, transport.ReasonBudget, transport.ReasonChanged, transport.ReasonError}},
	transport.KindBreaker: {transport.KindRefusal: {transport.ReasonBreakerOpen}, transport.KindWait: {transport.ReasonBreakerOpen}},
	transport.KindNotStored: {
		transport.KindNotStored: {
			transport.ReasonForbidden, transport.ReasonHealthCheck, transport.ReasonCredentials, transport.ReasonLongPoll, transport.ReasonNoRoom,
			transport.ReasonTooLarge, transport.ReasonStream, transport.ReasonIncomplete, transport.ReasonSuperseded},
	},
	transport.KindPaced: {
		transport.KindPaced: limits, transport.KindWait: limits, transport.KindRefusal: limits,
		transport.KindRetryWithheld: {transport.ReasonRateLimited},
	},
	transport.KindFleet: {
		transport.KindFleet:         slices.Concat(storeFaults, reasons{transport.ReasonResumed}),
		transport.KindFleetBypassed: storeFaults,
		transport.KindWait:          {transport.ReasonFleetDown},
		transport.KindRefusal:       {transport.ReasonFleetDown},
	},
	transport.KindHedge: {transport.KindHedge: {
		transport.ReasonWon, transport.ReasonLost, transport.ReasonBudget, transport.ReasonFailing, transport.ReasonBulkheadFull, transport.ReasonRateLimited}},
	transport.KindCoalesced: {
		transport.KindCoalesced: {transport.ReasonShared, transport.ReasonNotShared},
		transport.KindWait:      {transport.ReasonShared},
	},
	transport.KindEndpoint: {
		transport.KindEndpoint: {transport.ReasonFailing, transport.ReasonSlow, transport.ReasonResumed},
		transport.KindWait:     {transport.ReasonLookup},
	},
	transport.KindWouldRefuse: {transport.KindWouldRefuse: {transport.ReasonBreakerOpen}},
	transport.KindWouldRetry: {
		transport.KindWouldRefuse:   append(reasons{transport.ReasonShed}, foreseen...),
		transport.KindWouldWait:     foreseen,
		transport.KindWouldTimeOut:  {transport.ReasonTimeout},
		transport.KindWouldRetry:    retried,
		transport.KindWouldFallBack: {transport.ReasonStale, transport.ReasonRespond},
	},
}

// hostFeature is a feature of the host with that label.
type hostFeature struct {
	host    string
	feature transport.Kind
}

// zero creates, at 0, a host's counters for each event that a feature can cause. Prometheus
// sees no increase in a series that begins at 1, and so would miss the first event of each.
func (c *Collector) zero(host string, feature transport.Kind) {
	if _, done := c.zeroed.Load(hostFeature{host, feature}); done {
		return
	}
	for kind, all := range possible[feature] {
		for _, why := range all {
			c.add(host, kind, why, 0, 0)
		}
	}
	if feature == transport.KindBreaker {
		for _, change := range [][2]string{{"closed", "open"}, {"open", "half_open"}, {"open", "closed"}, {"half_open", "open"}, {"half_open", "closed"}} {
			c.events[feature].WithLabelValues(host, change[0], change[1])
		}
	}
	c.zeroed.Store(hostFeature{host, feature}, struct{}{})
}

// zeroCalls creates, at 0, the counters for the bad outcomes of calls to a host with the given method.
func (c *Collector) zeroCalls(host, method string) {
	for _, outcome := range []transport.Outcome{transport.OutcomeRefused, transport.OutcomeTimeout, transport.OutcomeError} {
		c.calls.WithLabelValues(host, method, noCode, string(outcome))
	}
	if method == http.MethodGet {
		c.calls.WithLabelValues(host, method, "200", string(transport.OutcomeStale))
	}
}
