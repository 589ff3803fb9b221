package pairs_test

import (
	"errors"
	"math"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

type (
	policy = resilienthttp.Policy
	option = resilienthttp.Option
)

// feature is something that a user switches on.
type feature struct {
	name string
	// option switches it on. It is called again for each reload.
	option func(*run) option
	// check is what it promises, whichever other feature is on.
	check func(*testing.T, *run)
	// holds, if set, reports whether it had a reason to keep a call waiting at that moment.
	holds func(*run, *call, time.Duration) bool
}

var features = []feature{
	{"partitions", withPartitions, checkPartitions, shareIsFull},
	{"routes", withRoutes, checkRoutes, routeIsFull},
	{"reload", withReload, checkReload, nil},
	{"rate", withRate, checkRate, noTokenIsLeft},
	{"bulkhead", withBulkhead, checkBulkhead, hostIsFull},
	{"coalescing", withCoalescing, checkCoalescing, pageIsOnItsWay},
	{"fallback", withFallback, checkFallback, nil},
	{"balancing", withBalancing, checkBalancing, nil},
	{"hedging", withHedging, checkHedging, nil},
	{"patience", withPatience, checkPatience, nil},
}

func onHost(edit func(*policy)) option { return resilienthttp.WithHost(hostName, edit) }

// stamp adds a header to each attempt, which shows the host what policy it was sent under.
func stamp(p *policy, name, value string) {
	inner := p.WrapAttempt
	p.WrapAttempt = func(next http.RoundTripper) http.RoundTripper {
		if inner != nil {
			next = inner(next)
		}
		return stub.Func(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			req.Header.Set(name, value)
			return next.RoundTrip(req)
		})
	}
}

func anyRequest(*request) bool { return true }
func isExport(q *request) bool { return q.call.exports }

// Partitions: a tenant keeps to four fifths of the slots, and only its own failures open its breaker.

func withPartitions(r *run) option {
	return onHost(func(p *policy) {
		p.Partition = func(req *http.Request) string { return req.Header.Get(tenantHeader) }
		if r.fault.only == flood { // the automatic breaker would stay closed even if the tenants shared it
			p.Breaker.Failures, p.Breaker.Window = 3, time.Second
		}
	})
}

// sharedSlots returns how many slots the tenants share for calls like c, or 0, and which requests use them.
func (r *run) sharedSlots(c *call) (slots int, uses func(*request) bool) {
	switch {
	case r.has("bulkhead"):
		return r.slots[0], anyRequest
	case r.has("routes") && c.exports:
		return r.routeSlots, isExport
	}
	return 0, nil
}

func checkPartitions(t *testing.T, r *run) {
	for _, q := range r.requests {
		if slots, uses := r.sharedSlots(q.call); slots > 0 {
			own := r.inFlight(q.sent, func(o *request) bool { return uses(o) && o.call.tenant == q.call.tenant })
			require.LessOrEqual(t, own, slots*4/5, "%v took its tenant past its share", q.call)
		}
	}
	for _, c := range r.calls {
		if r.fault.only == flood && c.tenant != flood {
			require.NotErrorIs(t, c.got.Err, breaker.ErrOpen, "%v met another tenant's breaker", c)
		}
	}
}

func shareIsFull(r *run, c *call, at time.Duration) bool {
	if r.has("rate") {
		return shareOfRateIsSpent(r, c, at)
	}
	slots, uses := r.sharedSlots(c)
	if slots == 0 {
		return false
	}
	own := r.inFlight(at, func(q *request) bool { return uses(q) && q.call.tenant == c.tenant })
	others := r.inFlight(at, uses) - own
	return own >= max((slots-others)*4/5, 1) || own+others >= slots
}

// shareOfRateIsSpent reports whether the tenant of c had used four fifths of the bucket, or in about
// the last second four fifths of the rate that the others left.
func shareOfRateIsSpent(r *run, c *call, at time.Duration) bool {
	const rounding = 3 // requests, since a share is in whole requests and is looked at for each token
	isOwn := func(o *call) bool { return o.tenant == c.tenant }
	var own, others float64
	for _, q := range r.requests {
		switch weight := math.Exp((q.sent - at).Seconds()); {
		case q.sent > at:
		case isOwn(q.call):
			own += weight
		default:
			others += weight
		}
	}
	alone := bucket{r.rate * 4 / 5, max(r.burst*4/5, 1)}
	return alone.tokens(at, r.turnsOf(isOwn)) < 1 || own+rounding > (r.rate-others)*4/5
}

// Routes: a route's policy and its limit apply to its own calls, and to no others.

func withRoutes(r *run) option {
	return resilienthttp.WithRoute(hostName, "/export/", func(p *policy) {
		if r.now() >= r.limitsBegin() {
			p.Bulkhead.MaxConcurrent = r.routeSlots
		}
		stamp(p, "Route", "export")
	})
}

func checkRoutes(t *testing.T, r *run) {
	for _, q := range r.requests {
		require.Equal(t, q.call.exports, q.header.Get("Route") != "", "whether %v had the route's policy", q.call)
		limited := func(o *request) bool { return isExport(o) && o.call.requests[0].sent >= r.limitsBegin() }
		require.LessOrEqual(t, r.inFlight(q.sent, limited), r.routeSlots, "exports in flight at %v", q.sent)
	}
}

func routeIsFull(r *run, c *call, at time.Duration) bool {
	return c.exports && r.inFlight(at, isExport) >= r.routeSlots
}

// Reload: a call ends under the policy that it began with. The other feature's check shows that its state carries over.

func withReload(r *run) option {
	return onHost(func(p *policy) { stamp(p, "Version", strconv.Itoa(r.version(r.now()))) })
}

func checkReload(t *testing.T, r *run) {
	for _, q := range r.requests {
		require.Equal(t, strconv.Itoa(r.version(q.call.begins)), q.header.Get("Version"), "the policy of %v", q.call)
	}
}

// Rate: no span of time has more requests than the bucket allows, with retries and hedges.

func withRate(r *run) option {
	return r.limit(func(p *policy) { p.Limiter.Rate, p.Limiter.Burst = r.rate, r.burst })
}

type bucket struct {
	rate  float64
	burst int
}

// tokens returns what b would hold at a moment, had it paid one token at each of the given times.
func (b bucket) tokens(at time.Duration, payments []time.Duration) float64 {
	tokens, filled := float64(b.burst), time.Duration(0)
	fill := func(until time.Duration) {
		tokens, filled = min(tokens+b.rate*(until-filled).Seconds(), float64(b.burst)), until
	}
	for _, paid := range payments {
		if paid <= at {
			fill(paid)
			tokens--
		}
	}
	fill(at)
	return tokens
}

// turnsOf returns when the calls that match sent a request under the rate.
func (r *run) turnsOf(matches func(*call) bool) (times []time.Duration) {
	for _, q := range r.requests {
		if matches(q.call) && q.sent >= r.limitsBegin() {
			times = append(times, q.sent)
		}
	}
	return times
}

func anyCall(*call) bool { return true }

func checkRate(t *testing.T, r *run) {
	const rounding = 0.001
	payments := r.turnsOf(anyCall)
	for _, q := range r.requests {
		require.GreaterOrEqual(t, bucket{r.rate, r.burst}.tokens(q.sent, payments), -rounding, "%v was sent at %v with no token", q.call, q.sent)
	}
}

// noTokenIsLeft also charges for the calls that the bulkhead refused, since they may have forfeited their turns.
func noTokenIsLeft(r *run, _ *call, at time.Duration) bool {
	payments := r.turnsOf(anyCall)
	for _, c := range r.calls {
		if errors.Is(c.got.Err, bulkhead.ErrFull) {
			payments = append(payments, c.ended)
		}
	}
	slices.Sort(payments)
	return bucket{r.rate, r.burst}.tokens(at, payments) < 1
}

// Bulkhead: no more requests are in flight than MaxConcurrent, which each reload changes.

func withBulkhead(r *run) option {
	return r.limit(func(p *policy) { p.Bulkhead.MaxConcurrent = r.slots[r.version(r.now())] })
}

func checkBulkhead(t *testing.T, r *run) {
	for _, q := range r.requests {
		if q.call.requests[0].sent < r.limitsBegin() { // it has had its slot since before there was a limit
			continue
		}
		slots := r.slots[r.version(q.sent)]
		if q != q.call.requests[0] { // a retry keeps its slot although a reload has cut the limit
			slots = slices.Max(r.slots[:r.version(q.sent)+1])
		}
		require.LessOrEqual(t, r.inFlight(q.sent, anyRequest), slots, "requests in flight at %v", q.sent)
	}
}

func hostIsFull(r *run, _ *call, at time.Duration) bool {
	return r.inFlight(at, anyRequest) >= r.slots[r.version(at)]
}

// Coalescing: a read joins an identical one that is in flight, unless something has come between them.

func withCoalescing(*run) option { return onHost(func(p *policy) { p.Coalesce.Enabled = true }) }

func checkCoalescing(t *testing.T, r *run) {
	for _, c := range r.calls {
		if !c.reads() || len(c.requests) == 0 || !r.healthyUntil(c.waitEnded()) {
			continue
		}
		for _, q := range r.requests {
			inFlight := q.call.page == c.page && q.sent < c.begins && c.begins < q.ended
			if inFlight && r.mayJoin(c, q) {
				t.Fatalf("%v did not join the request of %v", c, q.call)
			}
		}
	}
}

// mayJoin reports whether q was still open when c began. A reload closes it, and so does a write or a caller that leaves.
func (r *run) mayJoin(c *call, q *request) bool {
	closes := func(other *call) bool {
		left := other.page == c.page && !other.answered()
		return (left || !other.reads()) && q.call.begins <= other.ended && other.ended <= c.begins
	}
	if r.has("patience") && (c.deadline == 0) != (q.call.deadline == 0) { // only one of them would have a hung attempt resent
		return false
	}
	return r.version(q.call.begins) == r.version(c.begins) && !slices.ContainsFunc(r.calls, closes)
}

func pageIsOnItsWay(r *run, c *call, at time.Duration) bool {
	return c.reads() && r.inFlight(at, func(q *request) bool { return q.call.page == c.page }) > 0
}

// Fallback: a tenant that has had a page once never goes without it.

func withFallback(*run) option {
	return onHost(func(p *policy) { p.Fallback.MaxStale = 2 * time.Hour })
}

func checkFallback(t *testing.T, r *run) {
	for _, c := range r.calls {
		stored := slices.ContainsFunc(r.calls, func(e *call) bool { return e.ended < c.begins && e.page == c.page && e.answered() })
		if stored && c.reads() && c.cancel == 0 {
			require.True(t, c.answered() || c.stale(), "%v did not get the stored answer", c)
		}
	}
}

// Balancing: the endpoints share the requests, and no call is lost when one of them refuses connections.

func withBalancing(*run) option {
	return onHost(func(p *policy) { p.Balance.Endpoints = []string{"https://" + endpoints[0], "https://" + endpoints[1]} })
}

func checkBalancing(t *testing.T, r *run) {
	sent := map[string]int{}
	for _, q := range r.requests {
		require.Contains(t, endpoints, q.endpoint, "where %v went", q.call)
		sent[q.endpoint]++
	}
	if r.fault.how == "" {
		require.Len(t, sent, len(endpoints), "endpoints in use")
	}
	for _, c := range r.calls {
		if r.fault.only == endpoints[0] && !c.mayLeave() {
			require.True(t, c.answered(), "%v did not fail over", c)
		}
	}
}

// Hedging: a slow read gets a second request after the delay, and hedges add at most 5%.

func withHedging(r *run) option {
	return onHost(func(p *policy) { p.Retry.Hedge.Enabled, p.Retry.Hedge.Delay = true, 2*r.latency })
}

func checkHedging(t *testing.T, r *run) {
	for _, q := range r.requests {
		if q.isHedge() {
			require.GreaterOrEqual(t, q.sent-q.call.begins, 2*r.latency, "%v was hedged early", q.call)
		}
	}
	lost := count(r.calls, func(c *call) bool { return !c.answered() }) // an attempt that the limiter refuses has earned its part too
	require.LessOrEqual(t, count(r.requests, (*request).isHedge), (len(r.requests)+lost)/20, "hedges")
	require.Less(t, r.last().got.Took, slowdown*r.latency, "%v was not hedged", r.last())
}

// Patience: a read outlasts an outage and gets a fresh answer, and no call is refused.

func withPatience(*run) option { return onHost(func(p *policy) { p.Patience = 30 * time.Minute }) }

func checkPatience(t *testing.T, r *run) {
	for _, c := range r.calls {
		if c.mayLeave() {
			continue
		}
		// A call that fails while another tenant's succeed has only its usual attempts.
		if badItem := r.fault.only == c.tenant; c.reads() && !badItem {
			require.True(t, c.answered(), "%v was lost", c)
		}
		require.True(t, c.answered() || c.reads() || len(c.requests) > 0, "%v was refused", c)
	}
}
