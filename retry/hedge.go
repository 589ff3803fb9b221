package retry

import (
	"cmp"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// hedgeable reports whether c's request may be in flight twice. A long upload may not,
// since its two readers might share one file.
func (l *layer) hedgeable(c *stack.Call) bool {
	if !l.cfg.Hedge.Enabled {
		return false
	}
	safe := stack.IsGet(c.Req) || c.Req.Method == http.MethodHead || c.Options.MarkedSafe(c.Req)
	return safe && !c.Polls && !body.NeedsTracking(c.Req) && len(c.Req.Header["Upgrade"]) == 0
}

// admitHedge takes a slot and pays for a hedge, or says why it cannot.
func (l *layer) admitHedge(c *stack.Call) (withheld transport.Reason) {
	switch {
	case c.Service.Evidence.Host().Streak > 0 || l.breakerOpen(c):
		return transport.ReasonFailing
	case !acquire(l.bulkheads):
		return transport.ReasonBulkheadFull
	case !l.hedges.spend():
		release(l.bulkheads)
		return transport.ReasonBudget
	}
	return ""
}

// acquire takes a slot in each bulkhead, or in none.
func acquire(bulkheads []stack.Slots) bool {
	for i, b := range bulkheads {
		if !b.TryAcquire() {
			release(bulkheads[:i])
			return false
		}
	}
	return true
}

func release(bulkheads []stack.Slots) {
	for _, b := range bulkheads {
		b.Release()
	}
}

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
