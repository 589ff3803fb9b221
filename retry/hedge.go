package retry

import (
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// sendHedged makes one attempt, and joins it with a second request if it is slow.
func (l *layer) sendHedged(a stack.Attempt) stack.Result {
	if !hedgeable(a.Call) {
		return l.next(a)
	}
	began := mono.Now()
	var r stack.Result
	if delay := l.hedges.next(l.cfg.Hedge.Delay); delay > 0 {
		r = l.race(a, delay)
	} else {
		r = l.next(a)
	}
	if r.Class == transport.Success {
		l.hedges.observe(r.Ended.Sub(began))
	}
	return r
}

// hedgeable leaves out a long upload, whose two readers might share one file.
func hedgeable(c stack.Call) bool {
	safe := stack.IsGet(c.Req) || c.Req.Method == http.MethodHead || c.Options.MarkedSafe(c.Req)
	return safe && !body.NeedsTracking(c.Req) && c.Options.MaxAttempts != 1 && len(c.Req.Header["Upgrade"]) == 0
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
