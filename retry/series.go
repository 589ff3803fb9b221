package retry

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/neterr"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// stopped is why a retry is not sent when the call's context has ended. No event carries it.
const stopped transport.Reason = "stopped"

// series is the attempts of one call.
type series struct {
	*layer
	call stack.Call
	safe bool // it may be resent even if it took effect
	left int  // attempts still allowed

	latest  stack.Result
	number  int   // of the latest attempt, not counting hedges and rescues
	sends   int32 // over all attempts
	arrived bool  // any attempt may have reached the host
	tried   stack.Endpoints
	history *history // nil until a result has been replaced or lost

	paid      bool // the retry that is planned, or under way, was paid from the budget
	otherPool bool // the latest attempt avoided the usual connections
}

// begin makes the first attempt.
func (s *series) begin() {
	c := &s.call
	s.safe, s.left = s.cfg.repeatable(c), cmp.Or(c.Options.MaxAttempts, s.cfg.MaxAttempts)
	if !s.safe && s.cfg.GenerateKeys && !isPlainPutOrDelete(c.Req) {
		c.Req, s.safe = withNewKey(c.Req), true
	}
	s.send(c.Req, &s.latest)
	s.countLatest()
}

// send makes one attempt with req, and leaves its result in r. If that is slow, a hedge or a rescue may join it.
func (s *series) send(req *http.Request, r *stack.Result) {
	a := stack.Attempt{Call: s.call, Number: int(s.sends) + 1, Tried: s.tried, Guard: termsFor(&s.call, s.safe)}
	a.Req = req
	if s.latest.Resp != nil {
		a.Replaces = s.latest.Resp.Body
	}
	var hedge time.Duration
	if s.hedgeable(&s.call) {
		hedge = s.hedges.next(s.cfg.Hedge.Delay)
		defer s.hedges.observe(mono.Now(), r)
	}
	if rescue := s.rescueDelay(&a); hedge == 0 && rescue == 0 {
		*r = s.next(a)
	} else if rescued := s.race(&a, hedge, rescue, r); rescued {
		s.left--
	}
}

// countLatest adds the latest result to the series.
func (s *series) countLatest() {
	r := &s.latest
	s.number, s.left = s.number+1, s.left-1
	s.sends, s.arrived, s.tried = s.sends+r.Sends, s.arrived || r.MayHaveArrived, s.tried|r.Tried
	if r.Class == transport.Success {
		s.budget.earn(r.Ended, r.Strained)
		s.refundIfPaid() // a retry that succeeds is free
	}
	s.paid = false
	if r.Resent && s.safe && !s.call.OnlyReads {
		s.past().keep(stack.Result{Err: errAnswerLost, Class: transport.Transient})
	}
	if r.Upload != nil && s.call.Total > 0 { // the time for which an upload moves is not counted
		s.call.Extend(r.Upload.Progress().Span())
	}
}

func (s *series) past() *history {
	if s.history == nil {
		s.history = new(history)
	}
	return s.history
}

func (s *series) worthRetrying() bool {
	return stack.MayPass(s.latest.Class) || s.stillRunning() || s.failsOver()
}

// failsOver reports whether the latest attempt's endpoint failed, and a healthy endpoint
// is left to try. Even a lasting fault, such as a bad certificate, may be the first endpoint's alone.
func (s *series) failsOver() bool {
	r := &s.latest
	return r.Untried && (r.Class == transport.Transient || r.Class == transport.Failed && r.Err != nil && !neterr.IsTimeout(r.Err))
}

// stillRunning reports whether the host has answered a keyed request with a 409,
// which means that it is still working on an earlier attempt.
func (s *series) stillRunning() bool {
	return s.history != nil && s.history.processed && s.latest.Status() == http.StatusConflict && hasKey(s.call.Req)
}

// mayResend reports whether another attempt cannot make the request take effect twice.
func (s *series) mayResend() bool {
	return s.safe || !s.latest.MayHaveArrived || isPlainPutOrDelete(s.call.Req) && declined(s.latest.Resp)
}

// plan returns the delay before the next attempt, or the reason why there is none.
func (s *series) plan() (delay time.Duration, withheld transport.Reason) {
	asked, timeLeft := askedWait(s.latest.Resp), mono.Until(s.call.Deadline)
	if s.failsOver() {
		asked = 0 // an endpoint asks only for itself
	}
	switch {
	case s.left <= 0:
		return 0, transport.ReasonAttempts
	case !canReplay(s.call.Req):
		return 0, transport.ReasonBody
	case !s.mayResend():
		return 0, transport.ReasonUnsafe
	case !s.breaker.Closed():
		return 0, transport.ReasonBreakerOpen
	case asked > s.cfg.MaxRetryAfter:
		return 0, transport.ReasonRetryAfter
	case asked >= timeLeft:
		return 0, transport.ReasonDeadline
	}
	least, affordable := s.pay(asked, timeLeft)
	if asked = max(asked, least); !affordable {
		return 0, transport.ReasonBudget
	}
	if s.failsOver() {
		return asked, ""
	}
	if s.stillRunning() && neterr.IsTimeout(s.history.first.Err) { // so slow an attempt will not end in a moment
		asked = max(asked, min(timeLeft/3, s.cfg.MaxRetryAfter))
	}
	// The delay grows with the host's failure streak as well as with this call's, so
	// that a blip which every call sees is waited out. On a 429 with Retry-After the
	// streak is ignored: a longer delay would miss the start of the next quota window.
	failures := s.number
	if asked == 0 || s.latest.Class != transport.Throttled {
		failures = max(failures, s.call.Service.Evidence.Host().Streak)
	}
	return asked + jitter(ceiling(&s.cfg, failures, timeLeft-asked)), ""
}

// sendAgain makes the next attempt. If that is not sent after all, the latest
// result stands and sendAgain says why.
func (s *series) sendAgain(delay time.Duration) (withheld transport.Reason) {
	if !s.breaker.Closed() {
		return transport.ReasonBreakerOpen
	}
	if s.latest.Resp != nil {
		s.call.Req = withRenewedCookies(s.call.Req, s.latest.Resp)
	}
	req := s.call.Req
	// HTTP/2 would put the retry on the very connection that may have died in silence.
	s.otherPool = !s.otherPool && neterr.IsTimeout(s.latest.Err)
	if s.otherPool {
		req = req.WithContext(dial.WithSpare(req.Context()))
	}
	var r stack.Result
	s.send(req, &r)
	if r.Sends == 0 {
		return s.whyUnsent(r.Err)
	}
	s.note(transport.KindRetry, whyRetried(&s.latest), delay)
	s.past().replace(s.latest)
	s.latest = r
	s.countLatest()
	return ""
}

// whyUnsent names what stopped an attempt on its way to the wire.
func (s *series) whyUnsent(err error) transport.Reason {
	switch _, refused := errors.AsType[*transport.RejectedError](err); {
	case s.call.Req.Context().Err() != nil:
		return stopped
	case refused:
		return transport.ReasonRateLimited
	case neterr.IsTimeout(err):
		return transport.ReasonDeadline
	}
	return transport.ReasonBody
}

func (s *series) refundIfPaid() {
	if s.paid {
		s.budget.refund()
	}
}

// abandon ends a call whose context ended between two attempts.
func (s *series) abandon() {
	body.Discard(s.latest.Resp)
	s.latest, s.history = s.call.Stopped(), nil
}

func (s *series) note(kind transport.Kind, why transport.Reason, delay time.Duration) {
	s.call.Note(transport.Event{Kind: kind, Reason: why, Status: s.latest.Status(), Attempt: s.number, Duration: delay})
}

func whyRetried(failed *stack.Result) transport.Reason {
	switch {
	case neterr.IsTimeout(failed.Err):
		return transport.ReasonTimeout
	case failed.Err != nil:
		return transport.ReasonConnection
	case failed.Class != transport.Transient:
		return transport.ReasonThrottled
	}
	return transport.ReasonStatus
}
