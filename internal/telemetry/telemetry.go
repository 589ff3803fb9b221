// Package telemetry is what the packages metrics, otel and status share. It spells
// the names of metrics as OpenTelemetry does; Prometheus has underscores for the dots.
package telemetry

import "github.com/resilienthttp/resilienthttp/transport"

// Metric is a name, without the library's prefix, and its description.
type Metric struct{ Name, Help string }

// CallDuration describes the histogram of calls.
const CallDuration = "Time from the start of a call to its response headers or error."

// Counters maps each kind of event to the metric that counts it.
var Counters = map[transport.Kind]Metric{
	transport.KindRetry:         {"retries", "Retries sent, by what had failed."},
	transport.KindRetryWithheld: {"retries.withheld", "Failed attempts that were not retried."},
	transport.KindHedge:         {"hedges", "Hedges that were due: won, lost, or why not sent."},
	transport.KindBodyFailure:   {"body.failures", "Response bodies that the host cut or stalled."},
	transport.KindResume:        {"resumes", "Tries at going on with a broken body: resumed, or why not."},
	transport.KindCoalesced:     {"coalesced", "Calls that waited for another's request, by whether they shared its result."},
	transport.KindRefusal:       {"refusals", "Local refusals, also those that a fallback then answered."},
	transport.KindWait:          {"waits", "Waits, by what they were for."},
	transport.KindPaced:         {"paced", "Waits for a rate limit or a quota that ended in a request."},
	transport.KindFleet:         {"fleet.changes", "Times that a fleet's store began to fail, or resumed."},
	transport.KindFleetBypassed: {"fleet.bypassed", "Attempts sent or refused without the fleet's store, by how it fails."},
	transport.KindEndpoint:      {"endpoint.changes", "Times that an endpoint began a rest, or resumed."},
	transport.KindWouldRefuse:   {"would_refuse", "Calls that would have been refused, but for ObserveOnly."},
	transport.KindWouldWait:     {"would_wait", "Waits that calls would have had, but for ObserveOnly."},
	transport.KindWouldTimeOut:  {"would_time_out", "Calls and response bodies that would have been cut, but for ObserveOnly."},
	transport.KindWouldRetry:    {"would_retry", "Calls that would have been retried, but for ObserveOnly."},
	transport.KindWouldFallBack: {"would_fall_back", "Calls that would have had a fallback, but for ObserveOnly."},
	transport.KindNotStored:     {"cache.not_stored", "200 answers that the stale cache did not keep."},
	transport.KindBreaker:       {"breaker.transitions", "Changes of a breaker's state."},
	transport.KindReload:        {"policy.reloads", "Reloads that were applied, or failed."},
}

// Figure is a metric that is read from the clients' status at each collection, so that it
// cannot drift as a sum of events could.
type Figure struct {
	Type   Type
	In     Systems
	Labels []string
	Help   string
}

// Type says how the values of a [Figure] behave.
type Type int

// The types.
const (
	Gauge   Type = iota // the values of two observers cannot be added
	Amount              // they can
	Counter             // they can, and never go down
)

// Systems is a set of the monitoring systems.
type Systems int

// The systems.
const (
	Prometheus Systems = 1 << iota
	OpenTelemetry
	both = Prometheus | OpenTelemetry
)

var byHost, byEndpoint = []string{"host"}, []string{"host", "endpoint"}

// Figures is what [Reader.Read] reads, by name.
var Figures = map[string]Figure{
	"degradation.level": {Gauge, both, nil, "0 is NORMAL, 1 DEGRADED, 2 MINIMAL and 3 MAINTENANCE."},
	"policy.info":       {Gauge, both, []string{"hash"}, "1 for the hash of each policy file in force."},
	"cache.bytes":       {Amount, both, nil, "Size of the stale cache."},
	"cache.entries":     {Amount, both, nil, "Answers in the stale cache."},

	"calls.in_flight": {Amount, both, byHost, "Calls that hold a bulkhead slot."},
	"calls.queued":    {Amount, both, byHost, "Calls that wait for a bulkhead slot."},
	"bulkhead.slots":  {Amount, both, byHost, "The bulkhead's present limit."},
	"breakers.open":   {Amount, OpenTelemetry, byHost, "Hosts with a breaker that is open or half-open."},
	"breaker.state":   {Amount, Prometheus, []string{"host", "state"}, "Hosts whose worst breaker is in each state: 0 or 1, unless they share the label."},

	"endpoints.resting":       {Amount, OpenTelemetry, byHost, "Endpoints that are avoided."},
	"endpoint.state":          {Amount, Prometheus, []string{"host", "endpoint", "state"}, "Endpoints in each state: 0 or 1, unless they share the labels."},
	"endpoint.in_flight":      {Amount, Prometheus, byEndpoint, "Attempts that await an endpoint's response headers."},
	"endpoint.attempts":       {Counter, both, byEndpoint, "Attempts that have ended."},
	"endpoint.failures":       {Counter, both, byEndpoint, "Attempts that failed or were throttled, and bodies that broke."},
	"endpoint.answers":        {Counter, both, byEndpoint, "Responses that were no failure."},
	"endpoint.answer.seconds": {Counter, both, byEndpoint, "Time that those responses took, up to their headers."},
}
