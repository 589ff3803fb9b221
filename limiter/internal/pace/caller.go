package pace

import (
	"context"
	"sync"
	"time"
)

// Verdict is the decision on an incoming request.
type Verdict struct {
	Wait        time.Duration // 0 if the request was admitted, and otherwise when to try again
	Unavailable bool          // it was refused because the fleet's store is failing
	Usage       []Usage       // in the order of [Limits.Each], or nil if that is not known
}

// Caller is what one caller of this process's own API has spent.
type Caller struct {
	mu     sync.Mutex
	meters Meters
}

// NewCaller returns a Caller that has spent nothing.
func NewCaller(limits Limits) *Caller {
	c := new(Caller)
	c.meters.Set(time.Now(), limits)
	return c
}

// Admit counts one request, if the limits have room for it.
func (c *Caller) Admit(context.Context) Verdict {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	wait := c.meters.Wait(now, 1)
	if wait == 0 {
		c.meters.Take(now)
	}
	return Verdict{Wait: wait, Usage: c.meters.Usage(now)}
}
