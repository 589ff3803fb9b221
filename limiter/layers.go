package limiter

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// maxRetryWait is the longest that a retry waits for a quota, since the retry holds a bulkhead slot meanwhile.
const maxRetryWait = 10 * time.Second

// errSentBack makes a call give up its bulkhead slot, and wait for a reservation again.
var errSentBack = errors.New("limiter: the turn was lost on the way to the wire")

// layer is one Config over the state of a host or a route. It is also the context key of its tickets.
type layer struct {
	*state
	maxWait  time.Duration
	quotaKey func(*http.Request) string
	follows  bool
}

// waitLimit returns when the MaxWait of c ends, if it began then. Patience lengthens only the default wait.
func (l *layer) waitLimit(c *stack.Call, began mono.Time) mono.Time {
	if l.maxWait == defaultMaxWait {
		return max(began.Add(l.maxWait), c.PatientUntil())
	}
	return began.Add(l.maxWait)
}

// The gates of a layer, in the order in which a request passes them. The narrowest comes
// first, so that a request which waits for it keeps no turn from other callers.
const (
	atQuota = iota // the server's quota for the request's credentials
	atShare        // the tenant's share of the limits
	atRate         // the limits themselves, in this process or in a fleet
	gates
)

// A ticket is one request's claims at the gates of a layer. That of a call goes
// to its first attempt, in the request's context. A retry or a hedge has its own.
type ticket struct {
	*layer
	account *account     // nil unless the layer follows the server
	claims  [gates]claim // with a nil gate where there is no such limit

	// The ticket of a call is also the context of that call's copy of the request, which makes one allocation in all.
	context.Context
	req      http.Request
	waited   time.Duration // by the call, for its reservations
	sentBack bool
}

// Value implements [context.Context].
func (t *ticket) Value(key any) any {
	if key == t.layer {
		return t
	}
	return t.Context.Value(key)
}

// ofCall reports whether t was made by [layer.reserve] for a call, and not for one attempt.
// Only then is there a call layer to send the attempt back to.
func (t *ticket) ofCall() bool { return t.Context != nil }

// findGates gives t the gates of the limits that are in force now. It gives up any claim at a gate that a reload has replaced.
func (t *ticket) findGates(c *stack.Call) {
	if t.account != nil {
		t.claims[atQuota].gate = &t.account.gate
	}
	if !t.outdated() {
		return
	}
	share, rate := &t.claims[atShare], &t.claims[atRate]
	share.release(false)
	rate.release(false)
	share.gate, rate.gate = nil, t.rate.Load()
	if rate.gate != nil && c.Tenant != nil {
		share.gate = t.tenants.gateOf(c.Tenant)
	}
}

// outdated reports whether the gate that t has for the rate, if any, is not the one in force.
func (t *ticket) outdated() bool { return t.claims[atRate].gate != t.rate.Load() }

func (t *ticket) inFleet() bool {
	g := t.claims[atRate].gate
	return g != nil && g == &t.fleet.gate
}

func (t *ticket) release(refused bool) {
	for i := range t.claims {
		t.claims[i].release(refused)
	}
}

func (t *ticket) sendBack() *stack.Result {
	t.sentBack = true
	return &stack.Result{Err: errSentBack}
}

// reserve is the call layer. It holds a call until it has a reservation at each gate.
func (l *layer) reserve(next stack.Caller) stack.Caller {
	return func(c stack.Call) stack.Result {
		limit := l.waitLimit(&c, mono.Now())
		if l.follows {
			l.follower.awaitFirstAnswer(&c, limit)
		}
		for {
			if r, again := l.reserveOnce(c, limit, next); !again {
				return r
			}
		}
	}
}

// reserveOnce makes the reservations and goes on with the call. It reports whether the call must
// reserve again, because its attempt has sent it back or a reload has replaced the limit that it waited for.
func (l *layer) reserveOnce(c stack.Call, limit mono.Time, next stack.Caller) (r stack.Result, again bool) {
	t, began := &ticket{layer: l}, mono.Now()
	if l.follows {
		entry := l.follower.expectedAccount(ownerOf(l.follower.seed, l.quotaKey, c.Req), c.Req)
		defer entry.Release()
		t.account = entry.Value
		t.account.recheck(mono.Until(min(limit, c.Deadline)))
	}
	t.findGates(&c)
	defer t.release(false) // after a refusal here, or a panic
	if t.inFleet() {       // a call that the local share refuses must probe too, or a spent share would outlast the outage
		l.fleet.probe(c)
	}
	for i := range t.claims {
		if k := &t.claims[i]; k.gate != nil {
			if refusal := k.await(&c, &k.calls, limit); refusal != nil {
				return *refusal, false
			}
		}
	}
	if t.outdated() {
		return r, true
	}
	t.waited = mono.Now().Sub(began)
	t.Context, t.req = c.Req.Context(), *c.Req.WithContext(t)
	c.Req = &t.req
	r = next(c)
	_, refused := errors.AsType[*transport.RejectedError](r.Err)
	t.release(refused)
	if again = errors.Is(r.Err, errSentBack) && t.sentBack; again && t.inFleet() {
		l.fleet.awaitStore(t, &c)
	}
	return r, again
}

// layers is the limits that each attempt of a chain must pass, those of a route before those of its host.
type layers []*layer

// Pace is the attempt layer. It keeps attempts within all the limits at the moment when they leave.
func (all *layers) Pace(next stack.Sender) stack.Sender {
	return func(a stack.Attempt) stack.Result {
		if slices.ContainsFunc(*all, func(l *layer) bool { return l.follows || l.rate.Load() != nil }) {
			return all.send(a, next)
		}
		return next(a)
	}
}

// send holds a turn at each gate, and only then charges the attempt to them all. If each charged
// it at once, a route of 1 a second could admit requests at 0 s and 1 s, the host's limit could
// delay the first until 0.9 s, and the two would leave 0.1 s apart.
func (all layers) send(a stack.Attempt, next stack.Sender) (r stack.Result) {
	tickets := make([]*ticket, 0, 2)
	var quota *account // a chain follows one quota at most
	for _, l := range all {
		t, ok := a.Req.Context().Value(l).(*ticket)
		switch {
		case !ok: // a reload has set the limit since the call began
			t = &ticket{layer: l}
		case a.Extra:
			t = &ticket{layer: l, account: t.account}
		}
		tickets, quota = append(tickets, t), cmp.Or(quota, t.account)
	}
	defer releaseAll(tickets)
	if refusal := holdAll(&a, tickets, quota); refusal != nil {
		return *refusal
	}
	var sent time.Time
	for _, t := range tickets {
		t.claims[atShare].charge()
		t.claims[atRate].charge()
		sent = cmp.Or(sent, t.claims[atQuota].charge())
	}
	if quota != nil {
		defer func() { quota.host.finish(a.Req, quota, sent, r.Resp) }() // also after a panic
	}
	return next(a)
}

// holdAll returns nil once a holds a turn at each gate of its tickets. It passes the narrow gates of
// route and host before the wide ones. The price is that an attempt which waits for a slow route keeps
// a turn from its own tenant's other routes.
func holdAll(a *stack.Attempt, tickets []*ticket, quota *account) (refusal *stack.Result) {
	for began := mono.Now(); ; {
		for _, t := range tickets {
			t.findGates(&a.Call)
		}
		for at := range gates {
			for _, t := range tickets {
				if refusal := t.hold(at, a, began); refusal != nil {
					return refusal
				}
			}
		}
		// The server may have asked for a pause since, or a reload may have replaced a gate. Other turns stand even
		// if their limit has been lowered, as a tenant's share often is, because a fleet's turn is spent by now.
		paused := quota != nil && !quota.hasRoom()
		if !paused && !slices.ContainsFunc(tickets, (*ticket).outdated) {
			return nil
		}
		releaseAll(tickets)
	}
}

func releaseAll(tickets []*ticket) {
	for _, t := range tickets {
		t.release(false)
	}
}

// hold returns nil once a holds a turn at one gate. The attempt has been waiting since began.
func (t *ticket) hold(at int, a *stack.Attempt, began mono.Time) (refusal *stack.Result) {
	c, k := &a.Call, &t.claims[at]
	switch {
	case k.gate == nil:
		return nil
	case at == atRate && t.inFleet():
		// A fleet's reservation is only a forecast of this turn, so the wait for it counts against the same MaxWait.
		return t.fleet.hold(t, c, t.waitLimit(c, began.Add(-t.waited)))
	case at != atQuota:
		return k.await(c, &k.attempts, t.waitLimit(c, began))
	case a.Extra && !a.Beside: // a retry
		return k.await(c, &k.attempts, began.Add(min(t.maxWait, maxRetryWait)))
	case k.holdNow(a.Beside): // a hedge gets only room that no call is waiting for
		return nil
	case a.Beside:
		return &stack.Result{Err: &transport.RejectedError{Err: ErrLimited}}
	}
	return t.sendBack() // a first attempt that has lost its quota waits without a slot
}

// foresee is the call layer under ObserveOnly. It goes by Rate and Windows as if this process
// were alone, since asking a fleet's store would delay the call.
func (l *layer) foresee(next stack.Caller) stack.Caller {
	return func(c stack.Call) stack.Result {
		limit := l.waitLimit(&c, mono.Now())
		cutoff := cutoffOf(&c, limit)
		l.dryRun.mu.Lock()
		wait, booked := l.dryRun.book(time.Now(), max(mono.Until(cutoff), 0))
		l.dryRun.mu.Unlock()
		if !booked {
			return c.Refuse(ErrLimited, transport.ReasonRateLimited, tooLate(wait, cutoff, limit), wait)
		}
		if wait > 0 {
			c.WouldWait(transport.ReasonRateLimited, transport.Rule{}, wait)
		}
		return next(c)
	}
}
