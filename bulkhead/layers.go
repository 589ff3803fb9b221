package bulkhead

import (
	"math"
	"net/http"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// state is the limits and queues of one host or route, and the package's [stack.Bulkhead].
type state struct {
	slots     slots
	leases    leases
	automatic automatic
	// sent and ended count attempts, so their difference is the number on the wire.
	sent, ended atomic.Int64

	tenants tenants
	// These count the calls that would be waiting, but for ObserveOnly.
	overShare, overLimit atomic.Int64
}

func init() { stack.Provide(func() stack.Bulkhead[Config, Stats] { return newState() }) }

func newState() *state {
	s := new(state)
	s.tenants.whole, s.tenants.waiting = s, map[*share]int{}
	s.slots.freed, s.automatic.raised = s.tenants.widen, s.tenants.widen
	return s
}

// Configure adopts cfg. Slots in use stay in use.
func (s *state) Configure(cfg Config) {
	if cfg.Disabled { // let go the calls that wait under an earlier Config
		cfg = Config{MaxConcurrent: math.MaxInt}
	}
	s.automatic.configure(cfg)
	s.slots.resize(cfg.hardLimit(), cfg.hardRule())
}

// Join takes each call through its tenant's share, the automatic limit and the hard limit.
func (s *state) Join(cfg Config, ch *stack.Chain) {
	if cfg.Disabled {
		return
	}
	share := s.shareOf
	automatic := func(*stack.Tenant) limit { return &s.automatic }
	hard := func(*stack.Tenant) limit { return &s.slots }
	if ch.ObserveOnly {
		share, automatic, hard = unenforce(share, &s.overShare), unenforce(automatic, &s.overLimit), unenforce(hard, &s.overLimit)
	}
	if ch.Partition != nil {
		fixed := cfg
		fixed.MaxConcurrent = cfg.hardLimit() // a share is waited for as a limit that the user has set
		ch.AddCall(stack.AtQueues, s.occupy(fixed, share, func() int { return 0 }))
	}
	if cfg.isAutomatic() {
		ch.AddCall(stack.AtQueues, s.admit(cfg, automatic))
		ch.AddAttempt(stack.AtMeasureLoad, s.measure)
	}
	ch.AddCall(stack.AtQueues, s.occupy(cfg, hard, func() int { return s.automatic.stats().Queued }))
	ch.Slots = append(ch.Slots, s)
}

// Stats returns the present load.
func (s *state) Stats() Stats {
	s.leases.sweep() // an abandoned body must not make its host look busy for ever
	hard, automatic := s.slots.stats(), s.automatic.stats()
	return Stats{Slots: automatic.Slots, InFlight: hard.InFlight, Queued: hard.Queued + automatic.Queued + s.tenants.queued()}
}

// Rule returns what has set the present limit.
func (s *state) Rule() transport.Rule { return s.automatic.rule() }

// TryAcquire takes a slot for a hedge, if one is free and no call is waiting.
func (s *state) TryAcquire() bool {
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
func (s *state) Release() {
	s.slots.release()
	s.automatic.release()
}

// admit returns the layer that keeps to the automatic limit. A long poll is
// exempt, since it keeps the host no busier than an idle connection does.
func (s *state) admit(cfg Config, limitOf limitFunc) stack.CallLayer {
	return func(next stack.Caller) stack.Caller {
		return func(c stack.Call) stack.Result {
			if c.Polls {
				return next(c)
			}
			room := limitOf(c.Tenant)
			if !room.tryAcquire() {
				if refusal := await(c, room, &cfg, s.slots.stats().Queued); refusal != nil {
					return *refusal
				}
			}
			defer room.release()
			return next(c)
		}
	}
}

// occupy returns the layer that runs each call in one of the slots, which then stays with the response body.
func (s *state) occupy(cfg Config, slotsOf limitFunc, queuedElsewhere func() int) stack.CallLayer {
	leases := &s.leases
	awaitSlot := func(c *stack.Call, slots limit) *stack.Result {
		leases.sweep()
		leases.addWaiters(+1)
		defer leases.addWaiters(-1)
		return await(*c, slots, &cfg, queuedElsewhere())
	}
	// A failure that a layer above may repeat gets no lease, or its own retry would wait for that slot.
	handOn := func(c *stack.Call, slots limit, r *stack.Result) {
		if repeated := c.Repeater != nil && stack.MayPass(r.Class); r.Body == body.Ordinary && !repeated {
			leases.grant(slots, c, r, r.Ended)
		} else {
			slots.release()
		}
	}
	return func(next stack.Caller) stack.Caller {
		return func(c stack.Call) (r stack.Result) {
			slots := slotsOf(c.Tenant)
			if !slots.tryAcquire() {
				if refusal := awaitSlot(&c, slots); refusal != nil {
					return *refusal
				}
			}
			if c.Polls && body.IsRPC(c.Req) {
				defer leases.grant(slots, &c, nil, mono.Now()).release()
			} else {
				defer handOn(&c, slots, &r) // r is zero after a panic
			}
			return next(c)
		}
	}
}

// measure tells the controller how each attempt went.
func (s *state) measure(next stack.Sender) stack.Sender {
	return func(a stack.Attempt) (r stack.Result) {
		if a.Polls {
			return next(a)
		}
		number := s.sent.Add(1)
		concurrency := number - s.ended.Load()
		defer func() {
			// Attempts sent later are presumably still in flight, so this counts the earlier ones that have not ended.
			ahead := number - s.ended.Add(1)
			if kind := kindOf(&r); kind != uninformative {
				s.automatic.observe(sample{
					kind: kind, concurrency: int(concurrency), ahead: int(ahead),
					ended: r.Ended, took: r.Took, allowed: a.Allowed(),
				})
			}
		}()
		return next(a)
	}
}

func kindOf(r *stack.Result) sampleKind {
	switch {
	case r.Class == transport.Success:
		return answered
	case r.Status() == http.StatusServiceUnavailable:
		return shed
	case r.Resp != nil:
		return otherResponse
	case r.TimedOut && r.Class != transport.Abandoned:
		return timedOut
	}
	return uninformative
}
