package fleet

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/limiter/internal/pace"
)

// Caller is what one replica knows of the shared limits of one caller of its own
// API. Incoming requests do not queue, so each books its own turn.
type Caller struct {
	*State
	store Store
	name  string
}

// NewCaller returns a Caller that the store knows by name.
func NewCaller(cfg Config, name string, underWay *atomic.Int64) *Caller {
	s := NewState(underWay)
	s.Set(cfg)
	s.share.gap = 0 // a share that opened gradually would refuse a caller's ordinary bursts
	return &Caller{s, cfg.Store, name}
}

// Admit counts one request, if its turn comes within grace.
func (c *Caller) Admit(ctx context.Context, grace time.Duration) pace.Verdict {
	c.gate.Lock()
	defer c.gate.Unlock()
	if v := c.share.latest.verdict(time.Now()); v.Wait > grace {
		return v // the refusal is known without a round trip
	}
	if c.health.fault == "" || c.health.startProbe() {
		if a := c.ask(ctx, c.store, Booking{Host: c.name, Count: 1, Within: grace}, longestBooking); a != nil {
			v := a.verdict(a.asked)
			if v.Admitted = len(a.turns) > 0; v.Admitted {
				v.Wait = a.turns[0]
				c.share.record(a.came, true)
			}
			return v
		}
	}
	if c.strict {
		return pace.Verdict{Wait: maxBackoff, Unavailable: true}
	}
	now := time.Now()
	if wait := c.share.wait(now, 1); wait > 0 {
		return pace.Verdict{Wait: min(wait, maxBackoff)} // the store may be back by then
	}
	c.share.record(now, false)
	return pace.Verdict{Admitted: true}
}

// verdict returns the refusal that a amounts to at that time.
func (a *answer) verdict(now time.Time) pace.Verdict {
	age := now.Sub(a.asked)
	v := pace.Verdict{Wait: a.asked.Add(a.next).Sub(now)}
	for _, t := range a.tallies {
		if !t.Filled {
			return pace.Verdict{Wait: v.Wait}
		}
		v.Usage = append(v.Usage, pace.Usage{Used: t.Used, Reset: max(t.Reset-age, 0), Freed: t.Freed})
	}
	return v
}
