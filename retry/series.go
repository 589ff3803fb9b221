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
	// pass, if set, takes each attempt through the call layers below. Otherwise the call has passed them once for all.
	pass stack.Caller
	safe bool // it may be resent even if it took effect
	most int  // MaxAttempts, as it is for this call

	latest  stack.Result
	number  int   // of the latest attempt, not counting hedges
	sends   int32 // over all attempts, hedges included
	arrived bool  // any attempt may have reached the host
	tried   stack.Endpoints
	history *history // nil until a result has been replaced or lost

	paid  bool // the retry that is planned, or under way, was paid from the budget
	trial bool // that retry goes although those of its kind are futile
}

// run makes the first attempt, and then calls retry for as long as that makes another which fails.
func (s *series) run(retry func() (withheld transport.Reason)) stack.Result {
	s.begin()
	for s.worthRetrying() {
		withheld := retry()
		if withheld == "" {
			continue
		}
		s.refundIfPaid()
		if withheld == stopped {
			s.abandon()
		} else {
			s.note(transport.KindRetryWithheld, withheld, 0)
		}
		break
	}
	if s.history != nil {
		s.latest = s.history.best(s.latest, s.call.OnlyReads)
	}
	s.latest.Sends, s.latest.MayHaveArrived = s.sends, s.arrived
	return s.latest
}

// begin makes the first attempt.
func (s *series) begin() {
	c := &s.call
	s.safe, s.most = s.cfg.repeatable(c), cmp.Or(c.Options.MaxAttempts, s.cfg.MaxAttempts)
	if !s.safe && s.cfg.GenerateKeys && !isPlainPutOrDelete(c.Req) {
		c.Req, s.safe = withNewKey(c.Req), true
	}
	s.send(c.Req, &s.latest)
	s.countLatest()
}

// left returns how many of its usual attempts the call has left.
func (s *series) left() int { return s.most - int(s.sends) }

// send makes one attempt with req, and leaves its result in r.
func (s *series) send(req *http.Request, r *stack.Result) {
	c := s.call
	c.Req = req
	if s.pass != nil {
		*r = s.pass(c)
	} else {
		s.attempt(&c, s.number > 0, r)
	}
}

// attempt gives c to the attempt layers. If its answer is slow, a hedge may join it.
func (s *series) attempt(c *stack.Call, extra bool, r *stack.Result) {
	a := stack.Attempt{Call: *c, Number: int(s.sends) + 1, Extra: extra, Tried: s.tried, Guard: termsFor(c, s.safe)}
	a.Retriable = s.left() > 1 && hasBodyToSend(c)
	if s.latest.Resp != nil {
		a.Replaces = s.latest.Resp.Body
	}
	var hedgeAfter time.Duration
	if s.hedgeable(c) && s.left() > 1 {
		hedgeAfter = s.hedges.next(s.cfg.Hedge.Delay)
		defer s.hedges.observe(mono.Now(), r)
	}
	if hedgeAfter > 0 {
		*r = s.race(&a, hedgeAfter)
	} else {
		*r = s.next(a)
	}
}

// countLatest adds the latest result to the series.
func (s *series) countLatest() {
	r := &s.latest
	s.number++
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

// sendAgain makes the next attempt. If that is not sent after all, the latest
// result stands and sendAgain says why.
func (s *series) sendAgain(delay time.Duration) (withheld transport.Reason) {
	if s.latest.Resp != nil {
		s.call.Req = withRenewedCookies(s.call.Req, s.latest.Resp)
	}
	req := s.call.Req
	if s.latest.TimedOut && !s.stillDialling() { // HTTP/2 would put the retry on the same connection
		req = req.WithContext(dial.WithFresh(req.Context()))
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
	case refused && s.breakerOpen(&s.call):
		return transport.ReasonBreakerOpen
	case refused && s.call.Patience > 0 && s.call.PatienceLeft() == 0:
		return transport.ReasonDeadline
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
	case failed.TimedOut:
		return transport.ReasonTimeout
	case failed.Err != nil:
		return transport.ReasonConnection
	case failed.Class != transport.Transient:
		return transport.ReasonThrottled
	}
	return transport.ReasonStatus
}
