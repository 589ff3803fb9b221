package bulkhead

import (
	"context"
	"math"
	"net/http"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/neterr"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// State is one host's slots and queue, which outlast any Config. Package
// resilienthttp keeps one for each host; a program uses [New]. The zero value is ready for [Layers].
type State struct {
	pool pool
	// sent and ended count attempts, so their difference is the number on the wire.
	sent, ended atomic.Int64
}

// Layers makes s adopt cfg, and returns the layer that holds a slot for each call
// and the layer that measures each attempt for the automatic limit.
func Layers(cfg Config, s *State) (calls stack.CallLayer, attempts stack.AttemptLayer) {
	if cfg.Disabled {
		s.pool.configure(Config{MaxConcurrent: math.MaxInt}) // so that TryAcquire always succeeds
		return nil, nil
	}
	s.pool.configure(cfg)
	if cfg.isAutomatic() {
		attempts = s.measure
	}
	return s.occupy(cfg), attempts
}

// Stats returns the present load.
func (s *State) Stats() Stats { return s.pool.stats() }

// Rule returns what has set the present limit.
func (s *State) Rule() transport.Rule {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	return s.pool.rule()
}

// TryAcquire takes a slot for a hedge, if one is free and no call is waiting.
func (s *State) TryAcquire() bool { return s.pool.tryAcquire(false) }

// Release gives back a slot from TryAcquire.
func (s *State) Release() { s.pool.release() }

// occupy returns the layer that runs each call in a slot, which then stays with the response body.
func (s *State) occupy(cfg Config) stack.CallLayer {
	automatic := cfg.MaxConcurrent == 0
	return func(next stack.Caller) stack.Caller {
		return func(c stack.Call) (r stack.Result) {
			var waited delay
			if !s.pool.tryAcquire(c.Polls) && !s.pool.await(&c, &waited) {
				waited.note(&c)
				r = c.GiveUp(ErrFull, transport.ReasonBulkheadFull, waited.rule, c.Latency().Usual)
				r.HostDown = waited.rule.Name == transport.RuleSilence
				return r
			}
			if rpc := c.Polls && body.IsRPC(c.Req); rpc || c.Polls && automatic {
				l := s.pool.leaseUntilHeaders(rpc)
				defer l.BodyEnded()
			} else {
				defer s.handOn(&c, &r)
			}
			waited.note(&c)
			return next(c)
		}
	}
}

// handOn leases a call's slot to an ordinary response body, and otherwise frees it. After a panic r is zero.
// A failure that will be repeated from above gets no lease, or its own retry would wait for that slot.
func (s *State) handOn(c *stack.Call, r *stack.Result) {
	if repeated := c.Repeater != nil && stack.MayPass(r.Class); r.Body == body.Ordinary && !repeated {
		s.pool.leaseToBody(r.Resp, r.Ended)
	} else {
		s.pool.release()
	}
}

// measure tells the controller how each attempt went.
func (s *State) measure(next stack.Sender) stack.Sender {
	return func(a stack.Attempt) (r stack.Result) {
		if a.Polls {
			return next(a)
		}
		number := s.sent.Add(1)
		concurrency := number - s.ended.Load()
		defer func() {
			// Attempts sent later are presumably still in flight, so this counts the earlier ones that have not ended.
			ahead := number - s.ended.Add(1)
			if kind := kindOf(a.Original.Context(), &r); kind != uninformative {
				s.pool.observe(sample{
					kind: kind, concurrency: int(concurrency), ahead: int(ahead),
					ended: r.Ended, took: r.Took, allowed: a.Allowed(),
				})
			}
		}()
		return next(a)
	}
}

// kindOf asks the call's context too, since the error of a missed deadline need not be a timeout.
func kindOf(ctx context.Context, r *stack.Result) sampleKind {
	switch {
	case r.Class == transport.Success:
		return answered
	case r.Status() == http.StatusServiceUnavailable:
		return shed
	case r.Resp != nil:
		return otherResponse
	case r.Err != nil && r.Class != transport.Abandoned && (neterr.IsTimeout(r.Err) || stack.Expired(ctx)):
		return timedOut
	}
	return uninformative
}
