package retry

import (
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

func (l *layer) hedgeable(c *stack.Call) bool {
	return l.cfg.Hedge.Enabled && (stack.IsGet(c.Req) || c.Req.Method == http.MethodHead || c.Options.MarkedSafe(c.Req)) &&
		canDouble(c) && !c.Polls && c.Options.MaxAttempts != 1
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
