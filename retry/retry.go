// Package retry sends a failed request again when that is safe, after a random
// delay and within a budget. It can also hedge a slow request with a second one.
//
// A request is safe to resend if it only reads, has an Idempotency-Key, is marked
// safe, is covered by [Config.Idempotent], or provably never left. A PUT or DELETE
// is also resent when the host says that it did not take it. A body is replayed
// through Request.GetBody and is never buffered.
package retry

import (
	"net/http"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

type decorator = stack.Decorator

// Transport retries calls to one dependency. It is safe for concurrent use.
type Transport struct {
	decorator
	host *stack.Host
	cfg  Config

	attempt  stack.Layer  // sends one attempt, hedged or not
	claim    func() bool  // claimRetry, bound once
	failures atomic.Int32 // the host's current run of failed attempts
	budget   budget
}

// New returns a Transport around next, or around a tuned clone of
// http.DefaultTransport if next is nil. It panics if the edited Config is not valid.
func New(next http.RoundTripper, edits ...func(*Config)) *Transport {
	t := &Transport{host: stack.Join(next), cfg: config.Build(DefaultConfig(), edits), attempt: sendOnce}
	t.claim = t.claimRetry
	t.budget.init()
	if t.cfg.Hedge.Enabled {
		t.attempt = (&hedger{Transport: t}).send
	}
	var retry stack.Layer
	if !t.cfg.Disabled {
		retry = t.retry
	}
	t.decorator = t.host.Decorate(true, retry, t.guardDelivery) // net/http resends by itself, whether we do or not
	return t
}

// RoundTrip sends req until it gets a result that is not worth retrying, or may
// try no more. It returns the last result: a 503 stays a response, with its
// whole body. If the context ends during a delay, it returns the context's cause.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.host.RoundTrip(req)
}

func (t *Transport) retry(c *stack.Call, req *http.Request, next stack.Handler) (*http.Response, error) {
	s := t.newSeries(c, req, next)
	s.sendFirst()
	for s.worthRetrying() {
		delay, withheld := s.plan()
		if withheld == "" {
			var err error
			if withheld, err = s.backOff(delay); err != nil {
				return nil, err
			}
		}
		if withheld == "" {
			withheld = s.sendAgain(delay)
		}
		if withheld != "" {
			s.report(transport.KindRetryWithheld, withheld, 0)
			break
		}
	}
	return s.result()
}

func sendOnce(c *stack.Call, req *http.Request, next stack.Handler) (*http.Response, error) {
	return next(c, req)
}

// claimRetry secures a retry for an attempt that is about to be cut to make way for one.
func (t *Transport) claimRetry() bool { return t.host.Breaker.Closed() && t.budget.spend() }

// record takes in the result of an attempt that was sent.
func (t *Transport) record(a *stack.Attempt, status int) {
	switch {
	case a.Class == transport.Success:
		t.budget.earn(a.Ended)
		if t.failures.Load() != 0 {
			t.failures.Store(0)
		}
	case retryable(a.Class) && status != http.StatusInternalServerError: // a 500 speaks of one request
		if t.failures.Load() < maxDoublings {
			t.failures.Add(1)
		}
	}
}

func retryable(class transport.Class) bool {
	return class == transport.Transient || class == transport.Throttled
}
