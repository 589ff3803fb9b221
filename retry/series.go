package retry

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// How much of a failed response is read before a backoff, and for how long.
const (
	holdBytes = 64 << 10
	holdWait  = 50 * time.Millisecond
)

// uploadWait is how long a retry waits for the attempt before it to let go of the request body.
const uploadWait = time.Second

// series is the attempts of one call.
type series struct {
	*Transport
	c    *stack.Call
	req  *http.Request
	next stack.Handler
	read bool
	safe bool // to resend even if it took effect
	left int  // attempts still allowed

	// The latest attempt.
	number int
	resp   *http.Response
	err    error

	paid  bool // the retry that is planned, or under way, was paid from the budget
	cut   bool // an attempt has been cut to make way for a retry
	spare bool // the latest attempt avoided the usual connections

	earlier    earlier
	setCookies earlier  // the latest replaced response that set a cookie
	cookies    []string // the Set-Cookie lines of the responses that were replaced
}

func (t *Transport) newSeries(c *stack.Call, req *http.Request, next stack.Handler) series {
	safe := t.cfg.repeatable(c, req)
	if !safe && t.cfg.GenerateKeys && !isPlainPutOrDelete(req) {
		req, safe = withNewKey(req), true
	}
	left := cmp.Or(c.Options.MaxAttempts, t.cfg.MaxAttempts)
	return series{Transport: t, c: c, req: req, next: next, read: onlyReads(c, req), safe: safe, left: left}
}

func (s *series) sendFirst() {
	s.prepare(nil)
	s.took(s.attempt(s.c, s.req, s.next))
}

// prepare begins the record of an attempt that replaces the response old.
func (s *series) prepare(old *http.Response) {
	s.c.Attempt = stack.Attempt{}
	if old != nil {
		s.c.Attempt.Replaces = old.Body
	}
	if s.left > 1 && s.read && !s.cut && canReplay(s.req) {
		s.c.Attempt.Claim = s.claim
	}
}

// took makes resp or err the latest result.
func (s *series) took(resp *http.Response, err error) {
	a := &s.c.Attempt
	s.resp, s.err = resp, err
	s.number++
	s.left--
	s.record(a, stack.Status(resp))
	if s.paid && a.Class == transport.Success {
		s.budget.refund()
	}
	s.paid, s.cut = a.Claimed, s.cut || a.Claimed
	if a.Resent && s.safe && !s.read {
		s.earlier.keep(nil, errAnswerLost, transport.Transient)
	}
}

// stillRunning reports whether the host has answered a keyed request with a 409,
// which means that it is still working on an earlier attempt.
func (s *series) stillRunning() bool {
	return s.earlier.processed && stack.Status(s.resp) == http.StatusConflict && hasKey(s.req)
}

// mayResend reports whether another attempt cannot make the request take effect twice.
func (s *series) mayResend() bool {
	return s.safe || s.c.Attempt.NeverLeft || isPlainPutOrDelete(s.req) && declined(s.resp)
}

func (s *series) worthRetrying() bool {
	return retryable(s.c.Attempt.Class) || s.stillRunning()
}

// plan returns the delay before the next attempt, or the reason why there is none.
func (s *series) plan() (delay time.Duration, withheld transport.Reason) {
	var asked time.Duration
	if s.resp != nil {
		asked, _ = header.RetryAfter(s.resp.Header)
	}
	timeLeft := mono.Until(s.c.Deadline)
	switch {
	case s.left <= 0:
		return 0, transport.ReasonAttempts
	case !canReplay(s.req):
		return 0, transport.ReasonBody
	case !s.mayResend():
		return 0, transport.ReasonUnsafe
	case !s.host.Breaker.Closed():
		return 0, transport.ReasonBreakerOpen
	case asked > s.cfg.MaxRetryAfter:
		return 0, transport.ReasonRetryAfter
	case asked >= timeLeft:
		return 0, transport.ReasonDeadline
	}
	// A host that names a time of a second or more is pacing us itself.
	if !s.paid && asked < time.Second {
		if s.paid = s.budget.spend(); !s.paid {
			return 0, transport.ReasonBudget
		}
	}
	if s.stillRunning() && stack.IsTimeout(s.earlier.err) { // it was cut for being slow, so it will not end in a moment
		asked = max(asked, min(timeLeft/3, s.cfg.MaxRetryAfter))
	}
	failures := s.number
	if asked == 0 || s.c.Attempt.Class != transport.Throttled { // a quota's end is known, and latecomers miss the next
		failures = max(failures, int(s.failures.Load()))
	}
	return asked + jitter(ceiling(&s.cfg, failures, timeLeft-asked)), ""
}

// backOff waits out delay. Meanwhile it holds a copy of a short failed response,
// which frees the connection and yet leaves the response whole.
func (s *series) backOff(delay time.Duration) (withheld transport.Reason, err error) {
	ctx, until := s.req.Context(), mono.Now().Add(delay)
	if s.c.Attempt.Body != body.Untouchable {
		s.resp.Body = body.Prefetch(ctx, s.resp.Body, holdBytes, min(holdWait, mono.Until(s.c.Deadline)/2))
	}
	if !s.mayResend() { // the body of a 503 can show that a gateway sent it
		s.refundUnsent()
		return transport.ReasonUnsafe, nil
	}
	if err = s.c.Sleep(ctx, mono.Until(until), nil); err == nil {
		withheld, err = s.awaitUpload()
	}
	if err != nil {
		body.Discard(s.resp)
	}
	if err != nil || withheld != "" {
		s.refundUnsent()
	}
	return withheld, err
}

// awaitUpload waits until the transport has closed the latest attempt's body.
// GetBody may rewind a file that the two attempts would otherwise read together.
func (s *series) awaitUpload() (withheld transport.Reason, err error) {
	upload := s.c.Attempt.Upload
	if upload == nil {
		return "", nil
	}
	closed := make(chan struct{})
	if !upload.WhenIdle(func() { close(closed) }) {
		return "", nil
	}
	err = s.c.Sleep(s.req.Context(), min(uploadWait, mono.Until(s.c.Deadline)/2), closed)
	if err == nil && upload.Reading() {
		return transport.ReasonBody, nil
	}
	return "", err
}

// sendAgain makes the next attempt. If that is not sent after all, the latest
// result stands and sendAgain says why.
func (s *series) sendAgain(delay time.Duration) (withheld transport.Reason) {
	if !s.host.Breaker.Closed() {
		s.refundUnsent()
		return transport.ReasonBreakerOpen
	}
	failed := s.c.Attempt
	s.prepare(s.resp)
	if s.resp != nil {
		s.req = withRenewedCookies(s.req, s.resp)
	}
	req := s.req
	// HTTP/2 would put the retry on the very connection that may have died in silence.
	if s.spare = !s.spare && stack.IsTimeout(s.err); s.spare {
		req = req.WithContext(dial.WithSpare(req.Context()))
	}
	resp, err := resend(s.c, req, s.attempt, s.next)
	if s.c.Attempt.Ended != 0 {
		s.reportRetry(failed.Class, delay)
		if !failed.NeverLeft {
			s.earlier.keep(s.resp, s.err, failed.Class)
		}
		if set := header.Cookies(s.resp); len(set) > 0 {
			s.cookies = append(s.cookies, set...)
			s.setCookies = earlier{resp: s.resp, class: failed.Class}
		}
		s.took(resp, err)
		return ""
	}

	s.refundUnsent()
	if ctx := s.req.Context(); ctx.Err() != nil {
		body.Discard(s.resp)
		s.resp, s.err = nil, s.c.Err(ctx)
		return ""
	}
	s.c.Attempt = failed
	return whyUnsent(err)
}

func (s *series) refundUnsent() {
	if s.paid {
		s.budget.refund()
	}
}

// result returns the latest result, unless an earlier one serves the caller better.
func (s *series) result() (*http.Response, error) {
	switch {
	case s.c.Attempt.Class == transport.Success && s.earlier.explains(s.resp, s.read):
		s.goBackTo(s.earlier)
		if s.read { // the refusal may also be true, so no stale answer may cover it
			s.c.Attempt.Class = transport.Abandoned
		}
	case s.err != nil && s.c.Attempt.Class != transport.Abandoned && s.setCookies.exists() &&
		body.InMemory(s.setCookies.resp) && (s.read || s.c.Attempt.NeverLeft):
		s.goBackTo(s.setCookies) // only a response can carry the cookies to the jar
	default:
		header.CarryCookies(s.resp, s.cookies)
	}
	return s.resp, s.err
}

func (s *series) goBackTo(e earlier) {
	if all := slices.Concat(s.cookies, header.Cookies(s.resp)); e.resp != nil {
		e.resp.Header = e.resp.Header.Clone()
		delete(e.resp.Header, "Set-Cookie") // they are among all, in their order
		header.CarryCookies(e.resp, all)
	}
	body.Discard(s.resp)
	s.resp, s.err = e.resp, e.err
	s.c.Attempt.Class, s.c.Attempt.Body = e.class, body.Untouchable // a copy in memory holds nothing
}

func (s *series) reportRetry(failed transport.Class, delay time.Duration) {
	why := transport.ReasonStatus
	switch {
	case stack.IsTimeout(s.err):
		why = transport.ReasonTimeout
	case s.err != nil:
		why = transport.ReasonConnection
	case failed != transport.Transient:
		why = transport.ReasonThrottled
	}
	s.report(transport.KindRetry, why, delay)
}

func (s *series) report(kind transport.Kind, why transport.Reason, delay time.Duration) {
	s.host.Emit(s.req, transport.Event{
		Kind: kind, Reason: why, Status: stack.Status(s.resp), Attempt: s.number, Duration: delay,
	})
}

// whyUnsent names what stopped an attempt on its way to the wire.
func whyUnsent(err error) transport.Reason {
	if _, ok := errors.AsType[*transport.RejectedError](err); ok {
		return transport.ReasonRateLimited
	}
	if stack.IsTimeout(err) {
		return transport.ReasonDeadline
	}
	return transport.ReasonBody
}
