package fleet

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/limiter/internal/pace"
)

// Caller is what one replica knows of the shared limits of one caller of its own
// API. Incoming requests never wait for a turn, so each books its own.
type Caller struct {
	state    *State
	store    Store
	name     string
	nextFree time.Time // the store has no turn before this; guarded by the state's lock
}

// NewCaller returns a Caller that the store knows by name.
func NewCaller(cfg Config, name string, underWay *atomic.Int64) *Caller {
	s := NewState(underWay)
	s.set(cfg)
	s.share.gap = 0 // a share that opened gradually would refuse a caller's ordinary bursts
	return &Caller{state: s, store: cfg.Store, name: name}
}

// Admit counts one request, if the limits have room for it.
func (c *Caller) Admit(ctx context.Context) (v pace.Verdict) {
	s := c.state
	s.gate.Lock()
	due := s.health.fault == "" && !time.Now().Before(c.nextFree) || s.health.startProbe()
	s.gate.Unlock()
	if due && s.ask(ctx, c.store, Booking{Name: c.name, Count: 1}, longestBooking, func(now time.Time, turns []time.Duration, next time.Duration) {
		if c.nextFree = now.Add(next); len(turns) > 0 {
			s.share.record(now, true)
		} else {
			v.Wait = max(next, 1)
		}
		v.Usage = s.share.latest.usage(0)
	}) {
		return v
	}

	s.gate.Lock()
	defer s.gate.Unlock()
	switch now := time.Now(); {
	case s.health.fault == "": // the refusal is known without a round trip
		return pace.Verdict{Wait: max(c.nextFree.Sub(now), 1), Usage: s.share.latest.usage(now.Sub(s.share.latest.at))}
	case s.strict:
		return pace.Verdict{Wait: maxBackoff, Unavailable: true}
	default:
		if v.Wait = s.share.wait(now, 1); v.Wait == 0 {
			s.share.record(now, false)
		}
		v.Wait = min(v.Wait, maxBackoff) // the store may be back by then
		return v
	}
}

// usage returns the counts as they stand age later, or nil if the store keeps no tallies.
func (c *counts) usage(age time.Duration) (all []pace.Usage) {
	for _, t := range c.tallies {
		if !t.Filled {
			return nil
		}
		all = append(all, pace.Usage{Used: t.Used, Reset: max(t.Reset-age, 0), Freed: t.Freed})
	}
	return all
}
