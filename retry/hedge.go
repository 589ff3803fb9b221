package retry

import (
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// hedgeDelay returns how long a request of c is given before it is hedged, or 0 if it is not.
func (l *layer) hedgeDelay(c stack.Call) time.Duration {
	if !l.hedgeable(c) {
		return 0
	}
	return l.hedges.next(l.cfg.Hedge.Delay)
}

func (l *layer) hedgeable(c stack.Call) bool {
	return l.cfg.Hedge.Enabled && (stack.IsGet(c.Req) || c.Req.Method == http.MethodHead || c.Options.MarkedSafe(c.Req)) &&
		canDouble(c) && !c.Polls && c.Options.MaxAttempts != 1
}

// admitHedge takes a slot and pays for a hedge, or says why it cannot.
func (l *layer) admitHedge(c stack.Call) (withheld transport.Reason) {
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
