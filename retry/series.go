package retry

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// stopped is why a retry is not sent when the call's context has ended. No event carries it.
const stopped transport.Reason = "stopped"

// series is the attempts of one call.
type series struct {
	*layer
	call stack.Call
	read bool // the request changes nothing
	safe bool // it may be resent even if it took effect
	left int  // attempts still allowed

	latest  stack.Result
	number  int   // of the latest attempt, not counting hedges and rescues
	sends   int32 // over all attempts
	arrived bool  // any attempt may have reached the host
	tried   stack.Endpoints
	history history

	paid      bool // the retry that is planned, or under way, was paid from the budget
	otherPool bool // the latest attempt avoided the usual connections
}

func (l *layer) newSeries(c stack.Call) series {
	safe := l.cfg.repeatable(c)
	if !safe && l.cfg.GenerateKeys && !isPlainPutOrDelete(c.Req) {
		c.Req, safe = withNewKey(c.Req), true
	}
	return series{layer: l, call: c, read: c.OnlyReads(), safe: safe, left: cmp.Or(c.Options.MaxAttempts, l.cfg.MaxAttempts)}
}

func (s *series) nextAttempt() stack.Attempt {
	a := stack.Attempt{Call: s.call, Number: int(s.sends) + 1, Tried: s.tried, Guard: termsFor(s.call, s.safe)}
	if s.latest.Resp != nil {
		a.Replaces = s.latest.Resp.Body
	}
	return a
}

// send makes one attempt. If that is slow, a hedge or a rescue may join it.
func (s *series) send(a stack.Attempt) (r stack.Result) {
	hedge, rescue := s.hedgeDelay(a.Call), s.rescueDelay(&a)
	if s.hedgeable(a.Call) {
		defer s.hedges.observe(mono.Now(), &r)
	}
	if hedge == 0 && rescue == 0 {
		return s.next(a)
	}
	r, rescued := s.race(a, hedge, rescue)
	if rescued {
		s.left--
	}
	return r
}

// took makes r the latest result.
func (s *series) took(r stack.Result) {
	s.latest, s.number, s.left = r, s.number+1, s.left-1
	s.sends, s.arrived, s.tried = s.sends+r.Sends, s.arrived || r.MayHaveArrived, s.tried|r.Tried
	if r.Class == transport.Success {
		s.budget.earn(r.Ended, r.Strained)
		s.refundUnsent() // a retry that succeeds is free
	}
	s.paid = false
	if r.Resent && s.safe && !s.read {
		s.history.keep(stack.Result{Err: errAnswerLost, Class: transport.Transient})
	}
	if r.Upload != nil && s.call.Total > 0 { // the time for which an upload moves is not counted
		s.call = s.call.Extended(r.Upload.Progress().Span())
	}
}

func (s *series) worthRetrying() bool {
	return stack.MayPass(s.latest.Class) || s.stillRunning() || s.failsOver()
}

// failsOver reports whether the latest attempt's endpoint failed, and a healthy one
// is left to try. That one may also lack a lasting fault, such as a bad certificate.
func (s *series) failsOver() bool {
	r := &s.latest
	return r.Untried && (r.Class == transport.Transient || r.Class == transport.Failed && r.Err != nil && !stack.IsTimeout(r.Err))
}

// stillRunning reports whether the host has answered a keyed request with a 409,
// which means that it is still working on an earlier attempt.
func (s *series) stillRunning() bool {
	return s.history.processed && s.latest.Status() == http.StatusConflict && hasKey(s.call.Req)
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
	if s.stillRunning() && stack.IsTimeout(s.history.first.Err) { // it was cut for being slow, so it will not end in a moment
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
	a := s.nextAttempt()
	// HTTP/2 would put the retry on the very connection that may have died in silence.
	if s.otherPool = !s.otherPool && stack.IsTimeout(s.latest.Err); s.otherPool {
		a.Req = a.Req.WithContext(dial.WithSpare(a.Req.Context()))
	}
	r := s.send(a)
	if r.Sends == 0 {
		return s.whyUnsent(r.Err)
	}
	s.note(transport.KindRetry, whyRetried(&s.latest), delay)
	s.history.replace(s.latest)
	s.took(r)
	return ""
}

// whyUnsent names what stopped an attempt on its way to the wire.
func (s *series) whyUnsent(err error) transport.Reason {
	switch _, refused := errors.AsType[*transport.RejectedError](err); {
	case s.call.Req.Context().Err() != nil:
		return stopped
	case refused:
		return transport.ReasonRateLimited
	case stack.IsTimeout(err):
		return transport.ReasonDeadline
	}
	return transport.ReasonBody
}

func (s *series) refundUnsent() {
	if s.paid {
		s.budget.refund()
	}
}

// abandon returns the result of a call whose context ended between two attempts.
func (s *series) abandon() stack.Result {
	body.Discard(s.latest.Resp)
	return s.summed(s.call.Stopped())
}

// result returns what the caller gets when no more attempts are made.
func (s *series) result() stack.Result { return s.summed(s.history.best(s.latest, s.read)) }

func (s *series) summed(r stack.Result) stack.Result {
	r.Sends, r.MayHaveArrived = s.sends, s.arrived
	return r
}

func (s *series) note(kind transport.Kind, why transport.Reason, delay time.Duration) {
	s.call.Note(transport.Event{Kind: kind, Reason: why, Status: s.latest.Status(), Attempt: s.number, Duration: delay})
}

func whyRetried(failed *stack.Result) transport.Reason {
	switch {
	case stack.IsTimeout(failed.Err):
		return transport.ReasonTimeout
	case failed.Err != nil:
		return transport.ReasonConnection
	case failed.Class != transport.Transient:
		return transport.ReasonThrottled
	}
	return transport.ReasonStatus
}
