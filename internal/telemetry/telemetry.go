// Package telemetry is what the packages metrics, otel and status share. It spells
// the names of metrics as OpenTelemetry does; Prometheus has underscores for the dots.
package telemetry

import "github.com/resilienthttp/resilienthttp/transport"

// Metric is a name, without the library's prefix, and its description.
type Metric struct{ Name, Help string }

// CallDuration describes the histogram of calls.
const CallDuration = "Time from the start of a call to its response headers or error."

// PolicyInfo is the gauge that has the hash of the policy file as a label.
var PolicyInfo = Metric{"policy.info", "1 for the hash of each policy file in force."}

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

// Gauge is a metric that is read from a snapshot at each collection, so that it
// cannot drift as a sum of events could.
type Gauge[S any] struct {
	Name, Help string
	Read       func(*S) int
}

// ClientGauges is what is read from a whole client.
var ClientGauges = []Gauge[transport.Status]{
	{"degradation.level", "0 is NORMAL, 1 DEGRADED, 2 MINIMAL and 3 MAINTENANCE.", func(s *transport.Status) int { return int(s.Level) }},
	{"cache.bytes", "Size of the stale cache.", func(s *transport.Status) int { return s.CacheBytes }},
	{"cache.entries", "Answers in the stale cache.", func(s *transport.Status) int { return s.CacheEntries }},
}

// HostGauges is what is read from each host.
var HostGauges = []Gauge[transport.HostStatus]{
	{"calls.in_flight", "Calls that hold a bulkhead slot.", func(h *transport.HostStatus) int { return h.InFlight }},
	{"calls.queued", "Calls that wait for a bulkhead slot.", func(h *transport.HostStatus) int { return h.Queued }},
	{"bulkhead.slots", "The bulkhead's present limit.", func(h *transport.HostStatus) int { return h.Slots }},
}
