package bulkhead

import (
	"math"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// State is one host's slots and queue, which outlast any Config. Package
// resilienthttp keeps one for each host; a program uses [New]. The zero value is ready for [Layers].
type State struct{ pool pool }

// Layers makes s adopt cfg, and returns the layer that holds a slot for each call
// and the layer that measures each attempt for the automatic limit.
func Layers(cfg Config, s *State) (calls stack.CallLayer, attempts stack.AttemptLayer) {
	if cfg.Disabled {
		s.pool.configure(Config{MaxConcurrent: math.MaxInt}) // so that TryAcquire always succeeds
		return nil, nil
	}
	s.pool.configure(cfg)
	if cfg.MaxConcurrent == 0 || cfg.Adaptive {
		attempts = s.measure
	}
	return s.admit, attempts
}

// Stats returns the present load.
func (s *State) Stats() Stats { return s.pool.stats() }

// TryAcquire takes a slot for a second request, if one is free and no call is waiting.
func (s *State) TryAcquire() bool { return s.pool.TryAcquire() }

// Release gives back a slot from TryAcquire.
func (s *State) Release() { s.pool.Release() }

func (s *State) admit(next stack.Caller) stack.Caller {
	return func(c stack.Call) (r stack.Result) {
		if !s.pool.TryAcquire() && !s.wait(c) {
			return c.GiveUp(ErrFull, transport.ReasonBulkheadFull, c.Service.Evidence.Host().Latency)
		}
		if body.IsRPC(c.Req) {
			defer s.pool.lendUntilHeaders().BodyEnded()
			return next(c)
		}
		defer func() { // r is zero after a panic
			if r.Body == body.Ordinary {
				s.pool.lend(r.Resp, r.Ended)
			} else {
				s.pool.Release()
			}
		}()
		return next(c)
	}
}

// wait queues for a slot, and leaves when one would come too late to be of use.
func (s *State) wait(c stack.Call) (got bool) {
	joined := mono.Now()
	got, queued := s.pool.join()
	if queued && s.pool.wait(c.Req.Context(), s.leaveAt(c, joined)) {
		if got = mono.Now() < s.leaveAt(c, joined); !got {
			s.pool.Release() // the host has slowed meanwhile
		}
	}
	return got
}

func (s *State) leaveAt(c stack.Call, joined mono.Time) mono.Time {
	latency, throttled := s.pool.outlook(c.Service.Evidence.Host().Latency)
	at := c.Deadline.Add(-latency * 5 / 4)
	if throttled {
		at = min(at, joined.Add(latency))
	}
	return at
}

// measure tells the controller how each attempt went.
func (s *State) measure(next stack.Sender) stack.Sender {
	return func(a stack.Attempt) stack.Result {
		crowd := int(s.pool.inFlight.Load())
		r := next(a)
		if r.Class != transport.Abandoned && r.Sends > 0 {
			s.pool.observe(sample{crowd: crowd, took: float64(r.Took), ok: r.Class == transport.Success})
		}
		return r
	}
}
