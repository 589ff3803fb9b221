package retry

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

const (
	// A hedge costs as much as this many requests earn, which makes 5%.
	requestsPerHedge = 20
	hedgesHeld       = 20

	// The delay is worked out anew after every few samples.
	hedgeSamples = 64
	hedgeRefresh = 16

	// Timers cannot tell a slow answer from a busy processor below this.
	minHedgeDelay = time.Millisecond
)

// hedgePace says when a hedge is due, and whether one can be afforded.
type hedgePace struct {
	mu      sync.Mutex
	credit  int // in requests
	delay   time.Duration
	seen    int
	samples [hedgeSamples]time.Duration
}

// next counts one request and returns its delay: fixed if that is set, and
// otherwise 0 until the host's latency is known.
func (p *hedgePace) next(fixed time.Duration) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.credit = min(p.credit+1, hedgesHeld*requestsPerHedge)
	return cmp.Or(fixed, p.delay)
}

func (p *hedgePace) spend() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.credit < requestsPerHedge {
		return false
	}
	p.credit -= requestsPerHedge
	return true
}

// observe takes in the time that a good answer took. The delay stands well clear
// of the bulk of those, so that the budget is kept for true stragglers.
func (p *hedgePace) observe(began mono.Time, r *stack.Result) {
	if r.Class != transport.Success {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.samples[p.seen%hedgeSamples] = r.Ended.Sub(began)
	if p.seen++; p.seen%hedgeRefresh == 0 {
		all := p.samples
		recent := all[:min(p.seen, hedgeSamples)]
		slices.Sort(recent)
		p.delay = max(recent[len(recent)*9/10]*3/2, minHedgeDelay)
	}
}
