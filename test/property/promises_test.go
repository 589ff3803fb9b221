package property_test

import (
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Promise 1: a call never has two requests in flight. A request is in flight until
// it fails, or until its response body has been read or closed.
func TestOneRequestAtATime(t *testing.T) {
	judge := func(s *stage, v *verdict) {
		for _, c := range s.stories {
			for i, request := range c.visits {
				v.require(i == 0 || c.visits[i-1].over <= request.sent, "two requests were in flight: %v", c)
				took := request.answered - request.sent
				v.saw("a read far slower than usual", c.reads() && request.status == http.StatusOK && took > max(10*c.latency, time.Second))
				v.saw("a read that got no answer for 30 s", c.reads() && request.status == 0 && took >= 30*time.Second)
				v.saw("a retry after a slow error body", request.slowBody && i+1 < len(c.visits))
			}
			v.saw("more than three attempts", len(c.visits) > 3)
		}
	}
	situations := []string{"a read far slower than usual", "a read that got no answer for 30 s", "a retry after a slow error body"}
	byDefault.check(t, judge, situations...)
	withPatience.check(t, judge, append(situations, "more than three attempts")...)
}

// Promise 2: a first attempt leaves at once, unless the breaker is open or the bulkhead is full.
// Neither is an excuse until a request has failed, or 1,024 calls are under way.
func TestNoDelayOnAGuess(t *testing.T) {
	byDefault.check(t, func(s *stage, v *verdict) {
		firstFailure, firstAnswer := s.first((*visit).failed), s.first(func(r *visit) bool { return r.status != 0 })
		for _, c := range s.stories {
			if len(c.visits) > 0 && c.visits[0].sent == c.start {
				v.saw("a call to a host that had failed", c.start > firstFailure)
				v.saw("a call to a host that had long been silent", c.start < firstAnswer && c.start > s.stories[0].start+10*time.Second)
				continue
			}
			_, full := s.leftBulkhead(c, 0)
			open := s.breakerOpenAt(c.start)
			v.require(open || full, "the first attempt did not leave at once: %v", c)
			v.require(c.start >= firstFailure || full && s.underWayAt(c.start) > 1024, "a call was held back before any failure: %v", c)
			v.saw("an open breaker", open)
			v.saw("a full bulkhead", full)
		}
	}, "a call to a host that had failed", "a call to a host that had long been silent", "an open breaker", "a full bulkhead")
}

// Promise 3: an open breaker refuses within a second. For a call that was waiting for
// a slot when the breaker opened, that second begins when it leaves the bulkhead's queue.
func TestAnOpenBreakerRefusesWithinASecond(t *testing.T) {
	byDefault.check(t, func(s *stage, v *verdict) {
		slowFailure := s.first(func(r *visit) bool { return r.failed() && r.answered-r.sent > 2*time.Second })
		for _, c := range s.stories {
			reached, queued := s.leftBulkhead(c, time.Second)
			switch {
			case errors.Is(c.err, breaker.ErrOpen):
				v.require(c.end-reached <= time.Second, "the refusal came late: %v", c)
				v.saw("a refusal", true)
				v.saw("a refusal by a host that is slow to answer and to fail", c.latency > 2*time.Second && c.start > slowFailure)
			case queued || !s.breakerOpenAt(c.start):
			case len(c.visits) > 0: // the breaker may not keep a call any longer in order to send it
				v.require(c.visits[0].sent-c.start <= time.Second, "the call was kept waiting: %v", c)
				v.saw("a call that waited for a probe", c.visits[0].sent > c.start)
			default:
				v.require(c.end-c.start <= time.Second, "the call was neither sent nor refused: %v", c)
			}
		}
	}, "a refusal", "a refusal by a host that is slow to answer and to fail", "a call that waited for a probe")
}

// Promise 4: backoff adds at most a second before the response, beyond a wait that the
// host asked for. A 409 to a keyed write counts as asking.
func TestBackoffAddsAtMostASecond(t *testing.T) {
	byDefault.check(t, func(s *stage, v *verdict) {
		for _, c := range s.stories {
			var added time.Duration
			for i, request := range c.visits {
				next, retried := c.end, i+1 < len(c.visits)
				if retried {
					next = c.visits[i+1].sent
				}
				stillRunning := request.status == http.StatusConflict && c.key != ""
				if !stillRunning {
					added += max(next-request.answered-request.asked, 0)
				}
				v.saw("a retry after a 409", retried && stillRunning)
				v.saw("a wait that the host asked for", retried && request.asked > time.Second)
				v.saw("a retry after a slow error body", retried && request.slowBody)
			}
			v.require(added <= time.Second, "backoff added %v: %v", added, c)
			v.saw("a long backoff", added > 700*ms)
		}
	}, "a retry after a 409", "a wait that the host asked for", "a retry after a slow error body", "a long backoff")
}

// Promise 6: a write is resent only if it never left, has a key, or the host said to come back. The
// last is a 429, or a 503 with Retry-After, and covers only a PUT or DELETE with no condition.
func TestAWriteIsResentOnlyIfThatIsSafe(t *testing.T) {
	judge := func(s *stage, v *verdict) {
		for _, c := range s.stories {
			if c.reads() {
				continue
			}
			putOrDelete := c.method == http.MethodPut || c.method == http.MethodDelete
			plain := putOrDelete && c.condition == ""
			for i, request := range c.visits {
				resent := i+1 < len(c.visits)
				comeBack := request.status == http.StatusTooManyRequests || request.status == http.StatusServiceUnavailable && request.asks
				safe := !request.arrived || c.key != "" || plain && comeBack
				v.require(safe || !resent, "a write was resent: %v", c)
				v.require(c.body != "one-shot" || !request.arrived || !resent, "a body was read twice: %v", c)

				v.saw("a keyed write resent", c.key != "" && resent && request.arrived)
				if c.key == "" && c.body != "one-shot" {
					v.saw("a write resent that never left", resent && !request.arrived)
					v.saw("a PUT or DELETE resent as asked", resent && comeBack)
					v.saw("a plain 503 to a PUT or DELETE", plain && request.status == http.StatusServiceUnavailable && !comeBack)
					v.saw("a conditional write told to come back", putOrDelete && !plain && comeBack)
					v.saw("a POST or PATCH told to come back", !putOrDelete && comeBack)
					v.saw("a write whose answer was lost", request.arrived && request.status == 0)
				}
			}
		}
	}
	for _, r := range []*repertory{byDefault, withPatience} {
		r.check(t, judge, "a keyed write resent", "a write resent that never left", "a PUT or DELETE resent as asked",
			"a plain 503 to a PUT or DELETE", "a conditional write told to come back", "a POST or PATCH told to come back",
			"a write whose answer was lost")
	}
}

// first returns when the first of the requests that match had its answer or its error.
func (s *stage) first(matches func(*visit) bool) time.Duration {
	at := never
	for _, c := range s.stories {
		for _, request := range c.visits {
			if matches(request) {
				at = min(at, request.answered)
			}
		}
	}
	return at
}

func (s *stage) underWayAt(at time.Duration) (calls int) {
	for _, c := range s.stories {
		if c.start <= at && at <= c.end {
			calls++
		}
	}
	return calls
}

// breakerOpenAt reports whether the breaker was open or half-open during any part of that instant.
func (s *stage) breakerOpenAt(at time.Duration) (open bool) {
	for _, n := range s.notices {
		if n.Kind == transport.KindBreaker && n.at <= at {
			open = n.To != transport.BreakerClosed || n.at == at
		}
	}
	return open
}

// leftBulkhead reports whether c may have found the bulkhead full within so long of its start, since
// an event names no call. It returns the latest that c left the queue, or else its start.
func (s *stage) leftBulkhead(c *story, within time.Duration) (left time.Duration, full bool) {
	left = c.start
	for _, n := range s.notices {
		found := n.at
		if n.Kind == transport.KindWait {
			found -= n.Duration
		}
		if n.Kind != transport.KindBreaker && c.start <= found && found <= c.start+within && n.at <= c.end {
			left, full = max(left, n.at), true
		}
	}
	return left, full
}
