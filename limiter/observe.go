package limiter

import (
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// foresee is the call layer under ObserveOnly. It goes by Rate and Windows as if this process
// were alone, since asking a fleet's store would delay the call.
func (l *layer) foresee(next stack.Caller) stack.Caller {
	return func(c stack.Call) stack.Result {
		limit := l.waitLimit(&c, mono.Now())
		cutoff := cutoffOf(&c, limit)
		wait, booked := l.dryRun.book(max(mono.Until(cutoff), 0))
		if !booked {
			return c.Refuse(ErrLimited, transport.ReasonRateLimited, tooLate(wait, cutoff, limit), wait)
		}
		if wait > 0 {
			c.WouldWait(transport.ReasonRateLimited, transport.Rule{}, wait)
		}
		return next(c)
	}
}

// dryRun is a queue in which nobody really waits: each request is counted at the time when it would have left.
// Its meters run ahead of the clock, and so are apart from those that a reload may put in force.
type dryRun struct {
	mu     sync.Mutex
	meters meters
	latest time.Time // when the last request in the queue would leave
}

func (f *dryRun) set(limits limitSet) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.meters.set(f.tail(time.Now()), limits)
}

// book returns how long a request would wait. It gives the request that turn, unless the wait is over longest.
func (f *dryRun) book(longest time.Duration) (wait time.Duration, booked bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	turn := f.tail(now)
	turn = turn.Add(f.meters.wait(turn, 1))
	if wait = turn.Sub(now); wait > longest {
		return wait, false
	}
	f.latest = turn
	f.meters.take(turn)
	return wait, true
}

// tail returns when a request that comes now would be first in the queue.
func (f *dryRun) tail(now time.Time) time.Time { return now.Add(max(f.latest.Sub(now), 0)) }
