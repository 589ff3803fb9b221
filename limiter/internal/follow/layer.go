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

// Layers returns what keeps calls and attempts within the quotas in s. If quotaKey
// is nil, requests go by their credentials. The Limit works only under the call layer.
func Layers(quotaKey func(*http.Request) string, maxWait time.Duration, s *State) (stack.CallLayer, pace.Limit) {
	l := &layers{s, quotaKey, maxWait}
	return l.call, pace.Limit{Await: l.await, Sending: l.sending, Narrow: true}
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
		owner, cutoff := ownerOf(l.seed, l.quotaKey, c.Req), mono.Now().Add(pace.MaxWait(&c, l.maxWait))
		l.cold.await(&c, cutoff)
		for {
			if r := try(c, owner, cutoff); !errors.Is(r.Err, errTurnLost) {
				return r
			}
		}
	}
}

// await holds a turn for an attempt in its call's account, unless it refuses the attempt.
func (l *layers) await(a stack.Attempt, waited time.Duration) (held *pace.Holds, delay time.Duration, refusal *stack.Result) {
	t := a.Req.Context().Value(l).(*ticket)
	t.account.pauseUntil(l.table.globalPause(t.account.key.owner))
	switch gate := &t.account.gate; {
	case !a.Extra: // a first attempt never waits here; if it has lost its turn, its call waits without a slot
		if !t.Redeem(&a) || !gate.TakeReserved() {
			refusal = &stack.Result{Err: errTurnLost}
		}
	case a.Beside: // a hedge, which gets only room that no call is waiting for
		if !gate.TakeSurplus() {
			refusal = &stack.Result{Err: &transport.RejectedError{Err: pace.ErrLimited}}
		}
	default: // a retry
		gate.Reserve()
		delay, refusal = gate.Charge(a.Call, min(l.maxWait, maxRetryWait)-waited, nil)
	}
	return &t.account.holds, delay, refusal
}

// sending learns from the response to an attempt that has been charged.
func (l *layers) sending(next stack.Sender) stack.Sender {
	return func(a stack.Attempt) (r stack.Result) {
		t, sent := a.Req.Context().Value(l).(*ticket), time.Now()
		defer func() { l.finish(a.Req, t.account, sent, r.Resp) }() // also after a panic
		return next(a)
	}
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
