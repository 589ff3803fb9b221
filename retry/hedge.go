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
	case c.Service.Evidence.Host().Streak > 0 || !l.breaker.Closed():
		return transport.ReasonFailing
	case !l.bulkhead.TryAcquire():
		return transport.ReasonBulkheadFull
	case !l.hedges.spend():
		l.bulkhead.Release()
		return transport.ReasonBudget
	}
	return ""
}
