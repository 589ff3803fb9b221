package follow

import (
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

// Config says which requests share a quota, and how long they wait for it.
type Config struct {
	QuotaKey func(*http.Request) string // nil to go by the request's credentials
	MaxWait  time.Duration
}

type ticket struct {
	pace.Ticket
	cutoff  mono.Time // the end of MaxWait, however often the call is sent back to wait
	owner   uint64
	account *account // where the call has its reservation; nil until admitCall
}

// newTicket returns a ticket with no reservation yet. The caller must cancel the ticket when the call ends.
func (s *State) newTicket(cfg *Config, req *http.Request) *ticket {
	owner := ownerOf(s.seed, cfg.QuotaKey, req)
	return &ticket{cutoff: mono.Now().Add(cfg.MaxWait), owner: owner}
}

// cancel gives up t's reservation and its account.
func (s *State) cancel(t *ticket) {
	if t.account != nil {
		t.Cancel(&t.account.gate)
		s.table.release(t.account)
		t.account = nil
	}
}

// admitCall returns nil once t has a reservation in c's account.
func (s *State) admitCall(c stack.Call, t *ticket) (refusal *stack.Result) {
	s.cancel(t) // if the call was sent back to wait
	t.account = s.expectedAccount(t.owner, c.Req)
	t.account.recheck(mono.Until(min(t.cutoff, c.Deadline)))
	t.account.pauseUntil(s.table.globalPause(t.owner))
	calls := t.account.gate.Calls
	delay, refusal := calls.Await(c, mono.Until(t.cutoff), nil)
	if refusal != nil {
		return refusal
	}
	t.Reserved = true
	calls.Report(c, delay)
	return nil
}

// admitAttempt charges an attempt to t's account. Unless that fails, the caller
// must go on to markSent and finishAttempt.
func (s *State) admitAttempt(cfg *Config, a *stack.Attempt, t *ticket) (delay time.Duration, refusal *stack.Result) {
	t.account.pauseUntil(s.table.globalPause(t.owner))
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
		defer gate.Release()
		return gate.Attempts.Await(a.Call, min(cfg.MaxWait, maxRetryWait), nil)
	}
	return 0, nil
}

// finishAttempt takes an attempt out of flight, and learns from resp unless resp is
// nil. If resp names another scope than was expected, its figures go to that scope's account.
func (s *State) finishAttempt(req *http.Request, t *ticket, sent time.Time, resp *http.Response) {
	if resp == nil {
		t.account.finish(sent, nil)
		return
	}
	r := newReport(resp, sent)
	if r.retryAfter > 0 && quota.Global(resp.Header) {
		s.table.pauseGlobally(t.owner, time.Now().Add(min(r.retryAfter, trustFor)))
	}
	if named := s.namedAccount(t.owner, req, resp.Header); named != nil {
		defer s.table.release(named)
		if named != t.account {
			named.finish(time.Time{}, r)
			r = nil
		}
	}
	t.account.finish(sent, r)
}
