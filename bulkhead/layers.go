package bulkhead

import (
	"context"
	"math"
	"net/http"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/neterr"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// State is one host's limits and queues, or one tenant's, which outlast any Config. Package
// resilienthttp keeps them; a program uses [New]. The zero value is ready for [Layers] or [Share].
type State struct {
	slots     slots
	leases    leases
	automatic automatic
	// sent and ended count attempts, so their difference is the number on the wire.
	sent, ended atomic.Int64

	tenants *tenants              // of a host, once it has any
	share   atomic.Pointer[share] // of a tenant
}

// Layers makes s adopt cfg, and returns the layer that takes each call through
// the limits and the layer that measures each attempt for the automatic one.
func Layers(cfg Config, s *State) (calls stack.CallLayer, attempts stack.AttemptLayer) {
	if cfg.Disabled {
		s.configure(Config{MaxConcurrent: math.MaxInt}) // so that TryAcquire always succeeds
		return nil, nil
	}
	s.configure(cfg)
	calls = occupy(cfg, &s.slots, &s.leases, &s.automatic)
	if !cfg.isAutomatic() {
		return calls, nil
	}
	return stack.Nest(s.admit(cfg), calls), s.measure
}

// configure adopts cfg. Slots in use stay in use.
func (s *State) configure(cfg Config) {
	s.automatic.configure(cfg)
	s.slots.resize(cfg.hardLimit(), cfg.hardRule())
}

// Stats returns the present load.
func (s *State) Stats() Stats {
	if share := s.share.Load(); share != nil {
		return share.stats()
	}
	s.leases.sweep() // an abandoned body must not make its host look busy for ever
	hard, automatic := s.slots.stats(), s.automatic.stats()
	return Stats{Slots: automatic.Slots, InFlight: hard.InFlight, Queued: hard.Queued + automatic.Queued}
}

// Rule returns what has set the present limit.
func (s *State) Rule() transport.Rule { return s.automatic.rule() }

// TryAcquire takes a slot for a hedge, if one is free and no call is waiting.
func (s *State) TryAcquire() bool {
	if !s.automatic.tryAcquire() {
		return false
	}
	if !s.slots.tryAcquire() {
		s.automatic.release()
		return false
	}
	return true
}

// Release gives back a slot from TryAcquire.
func (s *State) Release() {
	s.slots.release()
	s.automatic.release()
}

// admit returns the layer that keeps to the automatic limit. A long poll is
// exempt, since it keeps the host no busier than an idle connection does.
func (s *State) admit(cfg Config) stack.CallLayer {
	return func(next stack.Caller) stack.Caller {
		return func(c stack.Call) stack.Result {
			if c.Polls {
				return next(c)
			}
			var w wait
			if !s.automatic.tryAcquire() && !w.acquire(c, &s.automatic, &cfg, s.slots.stats().Queued) {
				return w.refuse(&c)
			}
			defer s.automatic.release()
			w.note(&c)
			return next(c)
		}
	}
}

// occupy returns the layer that runs each call in one of the slots, which then stays with the response body.
func occupy(cfg Config, slots limit, leases *leases, beside *automatic) stack.CallLayer {
	await := func(c *stack.Call, w *wait) bool {
		leases.sweep()
		leases.addWaiters(+1)
		defer leases.addWaiters(-1)
		return w.acquire(*c, slots, &cfg, beside.stats().Queued)
	}
	// A failure that a layer above may repeat gets no lease, or its own retry would wait for that slot.
	handOn := func(c *stack.Call, r *stack.Result) {
		if repeated := c.Repeater != nil && stack.MayPass(r.Class); r.Body == body.Ordinary && !repeated {
			leases.grant(slots, c, r, r.Ended)
		} else {
			slots.release()
		}
	}
	return func(next stack.Caller) stack.Caller {
		return func(c stack.Call) (r stack.Result) {
			var w wait
			if !slots.tryAcquire() && !await(&c, &w) {
				return w.refuse(&c)
			}
			if c.Polls && body.IsRPC(c.Req) {
				defer leases.grant(slots, &c, nil, mono.Now()).release()
			} else {
				defer handOn(&c, &r) // r is zero after a panic
			}
			w.note(&c)
			return next(c)
		}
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
				s.automatic.observe(sample{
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
