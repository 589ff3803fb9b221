package limiter

import (
	"context"
	"time"
)

// caller is what one caller of a [Handler] has spent.
type caller interface {
	// admit counts one request, if its turn comes within grace.
	admit(ctx context.Context, grace time.Duration) verdict
}

// verdict is the decision on an incoming request.
type verdict struct {
	admitted    bool
	wait        time.Duration // until its turn if it was admitted, and otherwise until it may try again
	unavailable bool          // it was refused because the fleet's store is failing
	usage       []Tally       // in the order of [limitSet.each], or nil if that is not known
}

// admit implements [caller], for a caller whom this process alone counts.
func (t *timetable) admit(_ context.Context, grace time.Duration) verdict {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	wait, booked := t.book(now, grace)
	return verdict{admitted: booked, wait: wait, usage: t.meters.usage(t.clock(now))}
}

// fleetCaller is a caller whom a store counts. Incoming requests do not queue, so each books its own turn.
type fleetCaller struct {
	*fleet
	name string // in the store
}

func (c fleetCaller) admit(ctx context.Context, grace time.Duration) verdict {
	c.mu.Lock()
	defer c.mu.Unlock()
	if v := c.share.latest.refusal(time.Now()); v.wait > grace {
		return v // the refusal is known without a round trip
	}
	if c.health.fault == "" || c.health.startProbe() {
		if a := c.ask(ctx, Booking{Host: c.name, Count: 1, Within: grace}, longestBooking); a != nil {
			v := a.refusal(a.asked)
			if len(a.turns) > 0 {
				v.admitted, v.wait = true, a.turns[0]
				c.share.record(a.came, true)
			}
			return v
		}
	}
	if c.Strict {
		return verdict{wait: maxBackoff, unavailable: true}
	}
	now := time.Now()
	if wait := c.share.wait(now, 1); wait > 0 {
		return verdict{wait: min(wait, maxBackoff)} // the store may be back by then
	}
	c.share.record(now, false)
	return verdict{admitted: true}
}

// refusal returns the refusal that a amounts to at that time.
func (a *answer) refusal(now time.Time) verdict {
	v := verdict{wait: a.asked.Add(a.next).Sub(now)}
	for _, t := range a.tallies {
		if !t.Filled {
			return verdict{wait: v.wait}
		}
		t.Reset = max(t.Reset-now.Sub(a.asked), 0)
		v.usage = append(v.usage, t)
	}
	return v
}
