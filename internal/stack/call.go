package stack

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/alarm"
	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/delivery"
	"github.com/resilienthttp/resilienthttp/internal/evidence"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/timelimit"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Origin is what is fixed when a call starts. Only a layer that starts a call of its own writes to it.
type Origin struct {
	Service  *Service
	Original *http.Request // the caller's own
	Options  *Options
	Start    mono.Time
	Tenant   *Tenant // nil unless the policy has a Partition
	// Patience is how long after Start the call would rather wait than fail, or 0.
	Patience time.Duration
	// Replaced says that the base transport has given way to a new http.DefaultTransport, which may add credentials.
	Replaced bool

	// OnlyReads says that the request changes nothing, by its method or by the caller's word.
	OnlyReads bool
	// Polls says that the request asks the host to wait before it answers, or opens
	// an RPC stream. PollsFor is how long it asks for, or 0 if it does not say.
	Polls    bool
	PollsFor time.Duration
	// Kind is nil for a request that polls. Expected is its evidence at the start.
	Kind     *evidence.Kind
	Expected evidence.Latency
	// Resumes is zero unless the call asks for the rest of a broken body. It is then when that body began.
	Resumes mono.Time
	// Tries is how many such calls have lately come before this one, and brought little.
	Tries int
	// Prefers is the endpoint for the first attempt, as [Result.From] gave it, or nil.
	Prefers Source
	// LeaderDue is zero unless several calls share the request. It is then the deadline of the first of them.
	LeaderDue mono.Time

	route   *Route
	custody custody
}

// Call is one call, as a call layer sees it.
type Call struct {
	*Origin
	// Req is the request to send. A layer replaces it with a copy, and never changes it.
	Req *http.Request
	Limits
	// Fallback, if set, can say whether a layer above may answer the call if it is refused.
	Fallback interface{ MayAnswer(*http.Request) bool }
	// Repeater, if set, makes the attempt in place of the chain's [Adapter].
	Repeater Repeater
	// LastChance says that the call can wait, but would not be sent again after a failure.
	LastChance bool
	// Probe says that a breaker has let the call through although it is not closed.
	Probe bool
}

// Repeater is a layer that sends a call down the chain anew for each of its attempts.
type Repeater interface {
	// Attempt makes one attempt for c, which has passed the call layers.
	Attempt(c Call) Result
}

// Limits is the time that a call has.
type Limits struct {
	// Deadline is when the response headers must have come. Total is the limit
	// behind it, or 0 if it is the caller's own deadline.
	Deadline mono.Time
	Total    time.Duration
	// Automatic is the limit that the library has chosen for a call with no other, or 0. It equals
	// Total unless the call has patience. Each attempt of such a call gets this limit afresh.
	Automatic time.Duration
	// PerAttempt is the limit that the user has set on each attempt, or 0.
	PerAttempt time.Duration
}

// Attempt is one try at sending a call, as an attempt layer sees it.
type Attempt struct {
	Call
	// Number counts from 1. The first attempt has the caller's request body. A later
	// attempt gets a new one from GetBody, unless [Call.HasBody].
	Number int
	// Extra says that the call layers did not admit this attempt: it is a hedge, or a
	// retry that has not passed through them again.
	Extra bool
	// Retriable says that another attempt will follow if this one gets no connection.
	Retriable bool
	// Beside says that the attempt runs while an earlier one is still waiting for its answer.
	Beside bool
	// Replaces is the previous attempt's response body. It is closed as this one is sent.
	Replaces io.Closer
	// Tried is the endpoints of the call's earlier attempts. The balancer adds this one's.
	Tried Endpoints
	// Endpoint is the name of the one that the balancer has picked.
	Endpoint string

	// Guard, if set, says on what terms net/http may send the request again by itself.
	Guard *delivery.Terms
	// Overdue, if set, rings when no answer has come OverdueAfter the sending.
	Overdue      Overdue
	OverdueAfter time.Duration

	// Scope and Upload are set by a layer that needs them, and otherwise by send.
	Scope  *Scope
	Upload *body.Upload
}

// Endpoints is a set of a host's endpoints. Beyond 64, several share a place in it.
type Endpoints uint64

// Endpoint returns the set that holds a host's i-th endpoint.
func Endpoint(i int) Endpoints { return 1 << (uint(i) % 64) }

// Source is the endpoint that a result came from. Only the balancer can look inside it.
type Source interface{ IsEndpoint() }

// Overdue is the alarm for an attempt that has had no answer for too long.
type Overdue interface {
	alarm.Alarm
	// Watch is called before the alarm is set, with the attempt's scope, through which
	// it may later cut the attempt, and the endpoints that the call has tried by then.
	Watch(scope *Scope, tried Endpoints)
}

// Note reports a wait, a refusal or a decision about the call. No lock may be held.
func (o *Origin) Note(e transport.Event) {
	e.Route = o.route.pattern
	o.Service.tell(o.Original.Context(), o.Options, o.Original, e)
}

// MayGetFallback reports whether a layer above may answer c if it is refused.
func (c *Call) MayGetFallback() bool { return c.Fallback != nil && c.Fallback.MayAnswer(c.Original) }

// Extend moves the deadline of c back by d, but not past the caller's own.
func (c *Call) Extend(d time.Duration) {
	c.Deadline = c.Deadline.Add(d)
	if own := deadlineOf(c.Original.Context(), mono.Now()); own <= c.Deadline {
		c.Deadline, c.Total = own, 0
	}
}

// Route returns the route that the call runs on, which may be kept.
func (o *Origin) Route() *Route { return o.route }

// Latency returns what is known now of how long calls of c's kind take.
func (c *Call) Latency() evidence.Latency { return c.Service.Evidence.Latency(c.Kind) }

// fairWait is how long a host must be given if nothing is known of its speed.
const fairWait = 500 * time.Millisecond

// HadFairWait reports whether waited is long enough to blame the host for not
// answering. One impatient caller must not open the breaker for all.
func (c *Call) HadFairWait(waited time.Duration) bool {
	switch usual := c.Latency().Usual; {
	case c.PollsFor > 0:
		return waited >= timelimit.Held(c.PollsFor)+time.Second
	case c.Polls && !body.IsRPC(c.Req):
		return false
	case usual > 0:
		return waited >= usual*5/3
	}
	return waited >= fairWait
}

func deadlineOf(ctx context.Context, now mono.Time) mono.Time {
	if deadline, ok := ctx.Deadline(); ok {
		return now.Add(max(time.Until(deadline), 0))
	}
	return mono.Never
}

// Expired reports whether the deadline of ctx has passed. It asks the clock too,
// because http.Client.Timeout can cut a request just before its context ends.
func Expired(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return errors.Is(ctx.Err(), context.DeadlineExceeded) || ok && time.Until(deadline) <= 0
}

// Canceled reports whether ctx has ended for any reason but its deadline.
func Canceled(ctx context.Context) bool { return ctx.Err() != nil && !Expired(ctx) }

const methodQuery = "QUERY" // RFC 10008

// IsRead reports whether the method of req asks the host to change nothing.
func IsRead(req *http.Request) bool {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, methodQuery:
		return true
	}
	return false
}

// IsGet reports whether req is a GET, which an empty method also means.
func IsGet(req *http.Request) bool { return req.Method == http.MethodGet || req.Method == "" }
