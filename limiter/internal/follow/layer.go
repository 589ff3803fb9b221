package follow

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/quota"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter/internal/pace"
	"github.com/resilienthttp/resilienthttp/transport"
)

// maxRetryWait is the longest that a retry waits for a quota, since the retry holds a bulkhead slot meanwhile.
const maxRetryWait = 10 * time.Second

// errTurnLost sends a call back from the attempt layer to the call layer.
var errTurnLost = errors.New("limiter: the quota ran out on the way to the wire")

// Layers returns the layers that keep calls and attempts within the quotas in s. If quotaKey
// is nil, requests go by their credentials. The attempt layer works only under the call layer.
func Layers(quotaKey func(*http.Request) string, maxWait time.Duration, s *State) (stack.CallLayer, stack.AttemptLayer) {
	l := &layers{s, quotaKey, maxWait}
	return l.call, l.attempt
}

// layers is also the context key of its tickets.
type layers struct {
	*State
	quotaKey func(*http.Request) string
	maxWait  time.Duration
}

type ticket struct {
	pace.Ticket
	account *account
}

// call holds a call until its quota has room. If that room is gone by the time the
// call has a bulkhead slot, the call gives the slot back and waits here again.
func (l *layers) call(next stack.Caller) stack.Caller {
	try := func(c stack.Call, owner uint64, cutoff mono.Time) stack.Result {
		t := &ticket{account: l.expectedAccount(owner, c.Req)}
		defer l.table.release(t.account)
		defer t.Cancel()
		t.account.recheck(mono.Until(min(cutoff, c.Deadline)))
		if refusal := t.Reserve(&t.account.gate, c, mono.Until(cutoff), nil); refusal != nil {
			return *refusal
		}
		c.Req = c.Req.WithContext(context.WithValue(c.Req.Context(), l, t))
		return next(c)
	}
	return func(c stack.Call) stack.Result {
		owner, cutoff := ownerOf(l.seed, l.quotaKey, c.Req), mono.Now().Add(l.maxWait)
		l.cold.await(&c, cutoff)
		for {
			if r := try(c, owner, cutoff); !errors.Is(r.Err, errTurnLost) {
				return r
			}
		}
	}
}

// attempt charges one request to its quota, and learns from the response.
func (l *layers) attempt(next stack.Sender) stack.Sender {
	return func(a stack.Attempt) (r stack.Result) {
		t := a.Req.Context().Value(l).(*ticket)
		delay, refusal := l.admit(&a, t)
		if refusal != nil {
			return *refusal
		}
		sent := time.Now()
		defer func() { l.finish(a.Req, t.account, sent, r.Resp) }() // also after a panic
		t.account.gate.Attempts.Report(a.Call, delay)
		return next(a)
	}
}

// admit charges an attempt to t's account, unless it refuses the attempt.
func (l *layers) admit(a *stack.Attempt, t *ticket) (delay time.Duration, refusal *stack.Result) {
	t.account.pauseUntil(l.table.globalPause(t.account.key.owner))
	gate := &t.account.gate
	switch {
	case t.Redeem(a): // the first attempt
		if !gate.TakeReserved() {
			return 0, &stack.Result{Err: errTurnLost}
		}
	case a.Beside: // a hedge, which gets only room that no call is waiting for
		if !gate.TakeSurplus() {
			return 0, &stack.Result{Err: &transport.RejectedError{Err: pace.ErrLimited}}
		}
	default: // a retry
		gate.Reserve()
		return gate.Charge(a.Call, min(l.maxWait, maxRetryWait), nil)
	}
	return 0, nil
}

// finish takes an attempt out of flight, and learns from resp unless resp is nil. If
// resp names another scope than that of charged, its figures go to that scope's account.
func (l *layers) finish(req *http.Request, charged *account, sent time.Time, resp *http.Response) {
	defer l.cold.end()
	if resp == nil {
		charged.finish(sent, nil)
		return
	}
	r, owner := newReport(resp, sent), charged.key.owner
	if r.retryAfter > 0 && quota.Global(resp.Header) {
		l.table.pauseGlobally(owner, time.Now().Add(min(r.retryAfter, trustFor)))
	}
	if named := l.namedAccount(owner, req, resp.Header); named != nil {
		defer l.table.release(named)
		if named != charged {
			named.finish(time.Time{}, r)
			r = nil
		}
	}
	charged.finish(sent, r)
}
