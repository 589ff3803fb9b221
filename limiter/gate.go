package limiter

import (
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// gate guards a limit that is not ours alone, and so can be paid only once, on
// the wire. Calls wait outside, where they hold no slot, until the limit has
// room for them beside the requests that are already on their way to it.
type gate struct {
	mu          sync.Mutex
	calls, wire *queue
	claims      int // requests past calls, or retries, that have yet to pass wire
	ahead       int // how many claims are allowed while the limit has no room
}

func (g *gate) init(host *stack.Host, reason transport.Reason, limit meter) {
	g.calls = newQueue(host, reason, &g.mu, entrance{g})
	g.wire = newQueue(host, reason, &g.mu, limit)
}

// entrance is the limit as calls see it from outside.
type entrance struct{ *gate }

func (e entrance) wait(now time.Time, nth int) time.Duration {
	if nth += e.claims; nth > e.ahead {
		return e.wire.meter.wait(now, nth)
	}
	return 0
}

func (e entrance) take(time.Time) bool {
	e.claims++
	return true
}

func (g *gate) claim() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.claims++
}

func (g *gate) unclaim() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.claims--
	g.calls.wake()
}

// wake tells the waiters that the limit has changed. The lock must be held.
func (g *gate) wake() {
	g.wire.wake()
	g.calls.wake()
}

// pass goes with a call from a gate's outer layer to its inner one, in the
// context. A call made within it gets one of its own on the way.
type pass struct {
	call    *stack.Call // a hedge has another
	claimed bool        // the first attempt has yet to use its claim
}

// redeem reports whether c's attempt is the one that holds the claim, which is then its to give up.
func (p *pass) redeem(c *stack.Call) bool {
	if c != p.call || !p.claimed {
		return false
	}
	p.claimed = false
	return true
}

// void gives up a claim that never reached the inner layer.
func (p *pass) void(g *gate) {
	if p.redeem(p.call) {
		g.unclaim()
	}
}
