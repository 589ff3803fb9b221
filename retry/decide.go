package retry

import (
	"errors"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// freeWait is the least wait by which a host shows that it paces its clients
// itself. A retry that follows such a wait costs nothing from the budget.
const freeWait = time.Second

func (s *series) worthRetrying() bool {
	return stack.MayPass(s.latest.Class) || s.stillRunning() || s.failsOver()
}

// failsOver reports whether the latest attempt's endpoint failed, and a healthy endpoint
// is left to try. Even a lasting fault, such as a bad certificate, may be the first endpoint's alone.
func (s *series) failsOver() bool {
	r := &s.latest
	return r.Untried && (r.Class == transport.Transient || r.Class == transport.Failed && r.Err != nil && !r.TimedOut)
}

// stillRunning reports whether the host has answered a keyed request with a 409,
// which means that it is still working on an earlier attempt.
func (s *series) stillRunning() bool {
	return s.history != nil && s.history.processed && s.latest.Status() == http.StatusConflict && hasKey(s.call.Req)
}

// stillDialling reports whether the latest attempt gave up waiting for a dial that goes on. Its
// retry only continues that wait, and sends nothing that a plain client would not, so no brake applies.
func (s *series) stillDialling() bool {
	cut, ours := errors.AsType[*transport.TimeoutError](s.latest.Err)
	return ours && cut.Field == "Timeout.Connect" && cut.Limit == dial.DefaultTimeout
}

// mayResend reports whether another attempt cannot make the request take effect twice.
func (s *series) mayResend() bool {
	return s.safe || !s.latest.MayHaveArrived || isPlainPutOrDelete(s.call.Req) && declined(s.latest.Resp)
}

// objection says why the latest attempt may not be retried after the wait that the host
// has asked for. It is empty if the attempt may be, and the retry is then paid for.
func (s *series) objection(asked time.Duration) transport.Reason {
	switch {
	case s.left() <= 0:
		return transport.ReasonAttempts
	case !hasBodyToSend(&s.call):
		return transport.ReasonBody
	case !s.mayResend():
		return transport.ReasonUnsafe
	case s.stillDialling():
		return ""
	case s.breakerOpen(&s.call):
		return transport.ReasonBreakerOpen
	case asked > s.cfg.MaxRetryAfter:
		return transport.ReasonRetryAfter
	case asked >= mono.Until(s.call.Deadline):
		return transport.ReasonDeadline
	case s.futile():
		return transport.ReasonFutile
	case asked < freeWait && !s.pay():
		return transport.ReasonBudget
	}
	return ""
}

// retry waits and makes the next attempt, or says why there is none.
func (s *series) retry() (withheld transport.Reason) {
	asked := s.asked()
	if withheld = s.objection(asked); withheld != "" {
		return withheld
	}
	if s.stillDialling() {
		return s.sendAgain(0)
	}
	delay := s.delay(asked)
	if withheld = s.backOff(delay); withheld != "" {
		return withheld
	}
	if s.breakerOpen(&s.call) {
		return transport.ReasonBreakerOpen
	}
	if withheld = s.sendAgain(delay); withheld == "" {
		s.countRetry()
	}
	return withheld
}

// asked returns how long the latest response asks the client to wait. An endpoint asks only for itself.
func (s *series) asked() time.Duration {
	if s.failsOver() {
		return 0
	}
	return askedWait(s.latest.Resp)
}

// futile reports whether the retry is withheld because those like it have not helped. That says
// little of a retry to another endpoint, or of a request that never reached the host. Those all go,
// but as trials, or the failovers of one broken URL would take the whole budget.
func (s *series) futile() bool {
	futile, due := s.futility.judge(s.call.Kind, s.call.Req.URL, s.call.Service.Evidence.Host().NewestSuccess)
	exempt := s.failsOver() || !s.latest.MayHaveArrived || s.stillRunning()
	s.trial = futile && (due || exempt)
	return futile && !s.trial
}

// countRetry tells the futility rule how the latest retry went. A retry that fails while the whole
// host is down does not count, since that says nothing of what retries will do afterwards.
func (s *series) countRetry() {
	host := s.call.Service.Evidence.Host()
	onlyThisCallFails := host.NewestSuccess != 0 && host.Failures <= min(int(s.sends), defaultAttempts)
	othersSucceed := host.NewestSuccess > s.call.Start || onlyThisCallFails
	switch class := s.latest.Class; {
	case s.stillRunning(): // it has neither failed nor helped yet
	case class == transport.Success:
		s.futility.succeeded(s.call.Kind)
	case class == transport.Throttled, class == transport.Transient && othersSucceed:
		s.futility.failed(s.call.Kind, s.call.Req.URL, s.trial)
	}
}

// pay takes the next retry from the budget, if it can. A trial leaves half of
// the budget for the retries that are likelier to help.
func (s *series) pay() bool {
	if s.latest.Status() == http.StatusServiceUnavailable && !s.budget.allowShed() {
		return false
	}
	var reserve float64
	if s.trial {
		reserve = budgetStart / 2
	}
	s.paid = s.budget.spend(reserve)
	return s.paid
}
