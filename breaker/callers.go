package breaker

import (
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

const (
	// The callers are a loop if they empty either of two token buckets, which fill at a multiple
	// of their earlier rate: after 10 calls a second, at 40 and at 15. The first bucket soon catches
	// a tight loop, and the second a loop that does other work between its calls. Chance
	// alone would empty the first in the end, so that bucket sees only the first tightCalls calls.
	tightCalls               = 100
	tightSpeedUp, tightBurst = 4, 5
	slackSpeedUp, slackBurst = 1.5, 20

	// A call of a loop waits for up to loopWait, while probes go every loopProbe.
	loopWait  = 30 * time.Second
	loopProbe = time.Second

	// How many calls of a loop may wait: at least fewestWaiting, and unknownWaiting
	// if the host has never been well.
	fewestWaiting  = 8
	unknownWaiting = 512
)

// callers watches whether refusals speed the callers up. Workers that take the next
// item as soon as a call ends would burn through their whole list on instant
// refusals, so their calls wait for the host instead.
type callers struct {
	tight, slack *rate.Limiter
	arrived      int
	looping      bool

	// A loop has a fixed number of workers, so calls past this many are no part of it, and are refused.
	mostWaiting int32
	waiting     atomic.Int32
}

// newCallers is given the callers' usual rate, and how many calls were in flight while the host was well.
func newCallers(perSecond, peakInFlight float64) *callers {
	k := &callers{
		tight:       rate.NewLimiter(rate.Limit(tightSpeedUp*perSecond), tightBurst),
		slack:       rate.NewLimiter(rate.Limit(slackSpeedUp*perSecond), slackBurst),
		mostWaiting: unknownWaiting,
	}
	if peakInFlight > 0 {
		k.mostWaiting = max(2*int32(peakInFlight), fewestWaiting)
	}
	return k
}

func (k *callers) arrive() {
	k.arrived++
	k.looping = k.looping || k.arrived <= tightCalls && !k.tight.Allow() || !k.slack.Allow()
}

// enqueue counts c among the waiting calls of a loop. It returns when the wait ends, and the
// counter to decrement afterwards, which is nil if c is not to wait.
func (k *callers) enqueue(c *stack.Call) (until mono.Time, queue *atomic.Int32) {
	if !k.looping || k.waiting.Load() >= k.mostWaiting {
		return 0, nil
	}
	k.waiting.Add(1)
	return min(c.Start.Add(loopWait), c.LastMoment()), &k.waiting
}
