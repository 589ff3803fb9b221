package transport

import (
	"time"

	"github.com/resilienthttp/resilienthttp/degrade"
)

// BreakerState is the state of a host's circuit breaker.
type BreakerState string

// The states of a breaker.
const (
	BreakerClosed   BreakerState = "closed"    // calls pass
	BreakerOpen     BreakerState = "open"      // calls are refused until one may probe
	BreakerHalfOpen BreakerState = "half_open" // a probe has been let through
)

// Watcher is an [Observer] that also reads a client's present state, as a
// metrics collector does for its gauges.
type Watcher interface {
	Observer
	// Watch is called once by each client that the observer is given to. The
	// watcher may keep read and call it at any time. It does not keep the client
	// alive: once that has been garbage collected, ok is false for good.
	Watch(read func() (s Status, ok bool))
}

// Status is a snapshot of a client.
type Status struct {
	Hosts []HostStatus
	// Named is the hosts that a pattern names exactly, whether or not they have been called.
	Named []string
	// Features is which of KindRetry, KindResume, KindBreaker, KindNotStored, KindPaced, KindFleet, KindHedge,
	// KindCoalesced, KindEndpoint and KindWouldRefuse can happen, because some policy has their cause switched on.
	// KindWouldRetry stands for all the kinds that Policy.ObserveOnly causes.
	Features []Kind
	Level    degrade.Level
	// CacheBytes and CacheEntries are the size of the stale cache.
	CacheBytes, CacheEntries int
	// PolicyHash is the first 12 hex digits of the SHA-256 of the policy file in force.
	// It is empty with no file. Those of several files are joined by commas.
	PolicyHash string
	// ReloadError is why the latest reload failed, and ReloadFailedAt when. Both are zero unless it did.
	// The error may have several lines, and may quote the file.
	ReloadError    error
	ReloadFailedAt time.Time
}

// HostStatus is a snapshot of one host.
type HostStatus struct {
	// Host is the host's name, with its port unless that is 80 or 443.
	Host string
	// Named is true if a pattern names the host exactly.
	Named bool
	// Breaker is the state of the host's breaker. With partitions it is that of the empty key, unless the host is down for
	// every tenant that calls it: two or more have open breakers, and no call has succeeded since the latest opened.
	Breaker BreakerState
	// WorstBreaker is Breaker or, if that is closed, the state of a route's own breaker that is not.
	// A route that nobody has called for a minute since its probe was due does not count.
	WorstBreaker BreakerState
	// BreakerRule is why a breaker is not closed.
	BreakerRule Rule
	// NextProbe is when a breaker that is not closed lets its next call through.
	// It is zero while the breaker is closed or forced open.
	NextProbe time.Time
	// InFlight calls hold a slot, and Queued calls wait for one.
	InFlight, Queued int
	// Slots is the bulkhead's present limit, or 0 if it is disabled.
	Slots int
	// SlotsRule is what set that limit.
	SlotsRule Rule
	// Latency is the recent time from sending to response headers, over
	// successful attempts. It is 0 until there has been one.
	Latency time.Duration
	// Endpoints is empty unless the host, or a route that has been called, is balanced.
	Endpoints []EndpointStatus
}

// EndpointStatus is a snapshot of one endpoint of a balanced host.
type EndpointStatus struct {
	// Endpoint is a listed URL, an address and port that a name is spread over, or the host itself.
	Endpoint string
	Backup   bool
	// Drained is true if its weight is 0.
	Drained bool
	// Resting is true while it is avoided, for having failed or been slow.
	Resting bool
	// Failing is true if its latest result was a failure, or too slow. The last endpoint never rests, however it fails.
	Failing bool
	// InFlight attempts await their response headers.
	InFlight int
	// These are totals since it was listed. Attempts have ended. Failures are those that failed or were throttled, and
	// response bodies that broke. Answers are the other responses, and AnswerTime the sum of their latencies.
	Attempts, Failures, Answers int
	AnswerTime                  time.Duration
}
