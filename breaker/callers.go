package breaker

import (
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

const (
	// Calls come clearly faster if they pass either of two paces: a multiple of their
	// earlier rate, with a number of calls to spare for chance. The first soon catches
	// a tight loop, and the second one that does other work between its calls. Chance
	// alone would pass the first in the end, so it watches only tightCalls calls.
	tightCalls               = 100
	tightSpeedUp, tightSpare = 4, 5
	slackSpeedUp, slackSpare = 1.5, 20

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

	// A loop cannot grow, so callers past this many are something else, and are refused.
	mostWaiting int32
	waiting     atomic.Int32
}

// newCallers is given the callers' usual rate, and how many calls were in flight while the host was well.
func newCallers(perSecond, crowd float64) *callers {
	k := &callers{
		tight:       rate.NewLimiter(rate.Limit(tightSpeedUp*perSecond), tightSpare),
		slack:       rate.NewLimiter(rate.Limit(slackSpeedUp*perSecond), slackSpare),
		mostWaiting: unknownWaiting,
	}
	if crowd > 0 {
		k.mostWaiting = max(2*int32(crowd), fewestWaiting)
	}
	return k
}

func (k *callers) arrive() {
	k.arrived++
	k.looping = k.looping || k.arrived <= tightCalls && !k.tight.Allow() || !k.slack.Allow()
}

// hold returns until when c should wait, and the count that it has joined. It
// returns no count if c is not to wait.
func (k *callers) hold(c *stack.Call, now mono.Time) (until mono.Time, queue *atomic.Int32) {
	until = min(c.Start.Add(loopWait), c.LastMoment())
	if !k.looping || now >= until || k.waiting.Load() >= k.mostWaiting {
		return 0, nil
	}
	k.waiting.Add(1)
	return until, &k.waiting
}
