package transport

import "time"

// Event is one thing that happened. Its [Kind] says which fields are set beside
// Host, Named and Method. It never holds a path, query, header or error text.
type Event struct {
	Kind Kind
	// Host is the host's name, with its port unless that is 80 or 443.
	Host string
	// Named is true if a pattern names the host exactly.
	Named bool
	// Method is a standard method in upper case, or "OTHER". It is empty for an
	// event that no call caused.
	Method string
	// Route is the pattern of the route that the call matched, if any. Events that come from its body have none.
	Route string
	// Status is the response's status code, or 0 if there is none.
	Status  int
	Outcome Outcome
	Reason  Reason
	// Rule is what decided a refusal, a timeout, a wait for the breaker or a slot, or a breaker's change.
	// For an attempt that got no connection, it says why.
	Rule     Rule
	Attempt  int
	Duration time.Duration
	From, To BreakerState
	Endpoint string // as in [EndpointStatus]
}

// Kind is the sort of an [Event].
type Kind string

const (
	// KindCall is a call that returned to its caller: Status, Outcome, Attempt
	// (the number sent) and Duration (until the response headers).
	KindCall Kind = "call"
	// KindAttempt is an attempt that has ended, and only a [CallObserver] is told: its number,
	// Endpoint, Duration, and its Status or the Reason why it has none.
	KindAttempt Kind = "attempt"
	// KindWait is a wait that has ended, whatever came of it: its Duration, and as the Reason
	// ReasonBreakerOpen, ReasonRateLimited, ReasonQuota, ReasonBulkheadFull, ReasonShared,
	// ReasonFleetDown, ReasonLookup, ReasonBudget or ReasonBackoff.
	KindWait Kind = "wait"
	// KindRetry is a retry that was sent: the Status, Reason and number of
	// the Attempt that failed, and the Duration that was waited.
	KindRetry Kind = "retry"
	// KindRetryWithheld is a failed attempt that is not retried: Status, Attempt and Reason.
	KindRetryWithheld Kind = "retry_withheld"
	// KindHedge is a hedge that was due: Reason is ReasonWon, ReasonLost or why it was not sent.
	KindHedge Kind = "hedge"
	// KindBodyFailure is a response body that the host cut or stalled, after its call
	// was reported: Reason is ReasonConnection or ReasonTimeout.
	KindBodyFailure Kind = "body_failure"
	// KindResume is a try at going on with a broken body: Reason is ReasonResumed, or
	// why not: ReasonBudget (the download's tries or its host's are used up), ReasonChanged or ReasonError.
	KindResume Kind = "resume"
	// KindCoalesced is a call that waited for another's request: Reason is
	// ReasonShared or ReasonNotShared.
	KindCoalesced Kind = "coalesced"
	// KindRefusal is a local refusal: Reason, and the Duration to wait.
	KindRefusal Kind = "refusal"
	// KindPaced is a request that waited for a limit and then went: Reason is
	// ReasonRateLimited or ReasonQuota, and Duration is the wait.
	KindPaced Kind = "paced"
	// KindFleet is a change in how a fleet's store is doing: Reason is how it
	// fails, or ReasonResumed.
	KindFleet Kind = "fleet"
	// KindFleetBypassed is an attempt that was sent or refused without the
	// fleet's store: Reason is how that fails.
	KindFleetBypassed Kind = "fleet_bypassed"
	// KindBreaker is a breaker's change of state: From and To.
	KindBreaker Kind = "breaker"
	// KindEndpoint is an Endpoint that begins a rest, for the Reason ReasonFailing
	// or ReasonSlow, or ends one, for ReasonResumed.
	KindEndpoint Kind = "endpoint"
	// KindNotStored is a 200 that the stale cache did not keep: Reason. By default
	// there is none for an answer that the server does not offer for reuse.
	KindNotStored Kind = "not_stored"
	// KindReload is a reload of the policies, with no Host: Reason is ReasonApplied or ReasonError.
	KindReload Kind = "reload"
)

// These say what a policy would have done, were it not ObserveOnly.
const (
	// KindWouldRefuse is as [KindRefusal]. Breaker.ObserveOnly causes it too.
	KindWouldRefuse Kind = "would_refuse"
	// KindWouldWait is a wait for ReasonBreakerOpen, ReasonBulkheadFull or ReasonRateLimited. Only the last has a Duration.
	KindWouldWait Kind = "would_wait"
	// KindWouldTimeOut is a call or a response body that has passed the time limit in Rule. Reason is ReasonTimeout.
	KindWouldTimeOut Kind = "would_time_out"
	// KindWouldRetry is a failed attempt that would have been retried: Status and Reason.
	KindWouldRetry Kind = "would_retry"
	// KindWouldFallBack is a call that would have failed, unless a retry saved it: Reason is ReasonStale or ReasonRespond.
	KindWouldFallBack Kind = "would_fall_back"
)

// Outcome is what the caller of a call got.
type Outcome string

// The outcomes of a call.
const (
	OutcomeFresh    Outcome = "fresh"    // the host's own response, of any status
	OutcomeStale    Outcome = "stale"    // a stored copy
	OutcomeFallback Outcome = "fallback" // the answer of Fallback.Respond
	OutcomeRefused  Outcome = "refused"  // a RejectedError
	OutcomeTimeout  Outcome = "timeout"  // a timeout: the caller's, the policy's or the network's
	OutcomeCanceled Outcome = "canceled" // the caller's own cancellation
	OutcomeError    Outcome = "error"    // any other error
)

// Reason says why, in a word from a fixed list that is fit for a label.
type Reason string

// Why an attempt was retried.
const (
	ReasonStatus     Reason = "status"     // a failing status
	ReasonThrottled  Reason = "throttled"  // the host asked for the request again later
	ReasonTimeout    Reason = "timeout"    // no answer in time
	ReasonConnection Reason = "connection" // any other error
)

// Why a retry or a hedge was withheld. The reasons for a refusal apply too.
const (
	ReasonAttempts   Reason = "attempts"    // Retry.MaxAttempts were made
	ReasonUnsafe     Reason = "unsafe"      // the request may have taken effect
	ReasonBody       Reason = "body"        // the request body cannot be replayed
	ReasonBudget     Reason = "budget"      // the host's budget is spent
	ReasonFutile     Reason = "futile"      // retries of such requests have not helped lately
	ReasonDeadline   Reason = "deadline"    // no time is left
	ReasonRetryAfter Reason = "retry_after" // the host asks for more than Retry.MaxRetryAfter
	ReasonFailing    Reason = "failing"     // the host is failing, so a hedge would only add load
)

// What a call waited for, or why an attempt has no status, beside the reasons above.
const (
	ReasonBackoff  Reason = "backoff"  // the delay before a retry
	ReasonLookup   Reason = "lookup"   // the first addresses for Balance.Spread
	ReasonCanceled Reason = "canceled" // the caller's own cancellation
)

// How a hedge ended.
const (
	ReasonWon  Reason = "won"  // its answer was used
	ReasonLost Reason = "lost" // the first request's result was used
)

// Why a call was refused.
const (
	ReasonBreakerOpen  Reason = "breaker_open"
	ReasonRateLimited  Reason = "rate_limited"
	ReasonQuota        Reason = "quota"      // the host has said that the caller's quota is spent
	ReasonFleetDown    Reason = "fleet_down" // the fleet's store is failing, and Limiter.Fleet.Strict is set
	ReasonBulkheadFull Reason = "bulkhead_full"
	ReasonShed         Reason = "shed"
)

// How a fleet's store is doing. ReasonTimeout and ReasonConnection apply too.
const (
	ReasonDenied  Reason = "denied"  // its password is wrong, or lacks a permission
	ReasonError   Reason = "error"   // it fails in another way, such as for lack of memory
	ReasonResumed Reason = "resumed" // it works again
)

// ReasonChanged is why a body was not resumed when the host's answer was not provably its rest.
const ReasonChanged Reason = "changed"

// What came of waiting for another call's request.
const (
	ReasonShared    Reason = "shared"     // the call got that request's result
	ReasonNotShared Reason = "not_shared" // the call then sent its own
)

// What a call would have fallen back on.
const (
	ReasonStale   Reason = "stale"   // a stored copy
	ReasonRespond Reason = "respond" // Fallback.Respond, which was not asked and might have declined
)

// ReasonApplied is how a reload ends whose policies are now in force.
const ReasonApplied Reason = "applied"

// ReasonSlow is why an endpoint rests that is clearly slower than the others.
const ReasonSlow Reason = "slow"

// Why an answer was not stored.
const (
	ReasonForbidden   Reason = "forbidden"    // Cache-Control or Vary rules it out
	ReasonHealthCheck Reason = "health_check" // the path is a health endpoint
	ReasonCredentials Reason = "credentials"  // a transport underneath changed the request, or may have done so unseen
	ReasonLongPoll    Reason = "long_poll"    // the request asks the server to wait, or to watch
	ReasonNoRoom      Reason = "no_room"      // too many other bodies are being recorded
	ReasonTooLarge    Reason = "too_large"    // it is over the limit for one entry
	ReasonStream      Reason = "stream"       // it is a stream, or has trailers
	ReasonIncomplete  Reason = "incomplete"   // its body was not read to the end
	ReasonSuperseded  Reason = "superseded"   // a write or a newer answer overtook it; also of an attempt
)
