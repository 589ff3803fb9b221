package pace

import (
	"context"
	"sync"
	"time"
)

// Verdict is the decision on an incoming request.
type Verdict struct {
	Admitted    bool
	Wait        time.Duration // until its turn if it was admitted, and otherwise until it may try again
	Unavailable bool          // it was refused because the fleet's store is failing
	Usage       []Usage       // in the order of [Limits.Each], or nil if that is not known
}

// Caller is what one caller of this process's own API has spent.
type Caller struct {
	mu     sync.Mutex
	meters *Meters
	last   time.Time // the latest turn, which may be yet to come
}

// NewCaller returns a Caller that has spent nothing.
func NewCaller(limits Limits) *Caller { return &Caller{meters: NewMeters(limits)} }

// Admit counts one request, if its turn comes within grace.
func (c *Caller) Admit(_ context.Context, grace time.Duration) Verdict {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	ahead := max(c.last.Sub(now), 0) // the meters' time must not go back
	wait := ahead + c.meters.Wait(now.Add(ahead), 1)
	if wait <= grace {
		c.last, ahead = now.Add(wait), wait
		c.meters.Take(c.last)
	}
	return Verdict{Admitted: wait <= grace, Wait: wait, Usage: c.meters.Usage(now.Add(ahead))}
}
