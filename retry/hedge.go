package retry

import (
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/body"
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
