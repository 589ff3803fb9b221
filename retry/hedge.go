package retry

import (
	"net/http"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// hedger joins a slow attempt with a second one.
type hedger struct {
	*Transport
	pace hedgePace
}

// send makes one attempt, hedged if it is slow. Both requests have ended, or
// been closed, by the time it returns.
func (h *hedger) send(c *stack.Call, req *http.Request, next stack.Handler) (*http.Response, error) {
	if !hedgeable(c, req) {
		return next(c, req)
	}
	began := mono.Now()
	var resp *http.Response
	var err error
	if delay := h.pace.next(h.cfg.Hedge.Delay); delay > 0 {
		resp, err = h.race(c, req, next, delay)
	} else {
		resp, err = next(c, req)
	}
	if c.Attempt.Class == transport.Success {
		h.pace.observe(c.Attempt.Ended.Sub(began))
	}
	return resp, err
}

// hedgeable leaves out a long upload, whose two readers might share one file.
func hedgeable(c *stack.Call, req *http.Request) bool {
	safe := stack.IsGet(req) || req.Method == http.MethodHead || c.Options.MarkedSafe(req)
	return safe && !body.NeedsTracking(req) && c.Options.MaxAttempts != 1 && len(req.Header["Upgrade"]) == 0
}

// race is a first request, on the caller's goroutine, and a hedge on a timer's.
type race struct {
	first, hedge leg
	decided      atomic.Bool   // a good answer has been chosen
	done         chan struct{} // closed when the hedge has ended
	withheld     transport.Reason
	panicked     any
}

type leg struct {
	scope stack.Scope
	resp  *http.Response
	err   error
	won   bool
}

func (h *hedger) race(c *stack.Call, req *http.Request, next stack.Handler, delay time.Duration) (*http.Response, error) {
	r, fork := &race{done: make(chan struct{})}, c.Fork()
	firstReq, hedgeReq := r.first.scope.Open(c, req), r.hedge.scope.Open(fork, req)
	timer := time.AfterFunc(delay, func() { h.runHedge(r, fork, hedgeReq, next) })

	winner, returned := &r.first, false
	defer func() {
		if !returned { // a panic, which the hedge must not outlive
			r.hedge.scope.Release()
			r.join(timer)
			r.first.discard()
			r.hedge.discard()
		}
	}()
	r.first.resp, r.first.err = next(c, firstReq)
	r.finish(&r.first, c, &r.hedge)

	if r.join(timer) {
		if r.panicked != nil {
			panic(r.panicked)
		}
		winner = h.settle(r, c, fork, req)
	}
	releaseWith(c, winner.resp, &winner.scope)
	returned = true
	return winner.resp, winner.err
}

func (h *hedger) runHedge(r *race, fork *stack.Call, req *http.Request, next stack.Handler) {
	defer close(r.done)
	defer func() {
		if r.panicked = recover(); r.panicked != nil { // for the caller's goroutine to raise
			fork.Abort()
		}
	}()
	if r.withheld = h.admit(); r.withheld != "" {
		return
	}
	defer h.host.Bulkhead.Release()
	r.hedge.resp, r.hedge.err = resend(fork, req, sendOnce, next)
	r.finish(&r.hedge, fork, &r.first)
}

// admit takes a slot and pays for a hedge, or says why it cannot.
func (h *hedger) admit() (withheld transport.Reason) {
	switch {
	case h.failures.Load() > 0 || !h.host.Breaker.Closed():
		return transport.ReasonFailing
	case !h.host.Bulkhead.TryAcquire():
		return transport.ReasonBulkheadFull
	case !h.pace.spend():
		h.host.Bulkhead.Release()
		return transport.ReasonBudget
	}
	return ""
}

// finish makes l the winner if it has the first good answer, and cancels the other leg.
func (r *race) finish(l *leg, c *stack.Call, other *leg) {
	if l.won = c.Attempt.Class == transport.Success && !r.decided.Swap(true); l.won {
		other.scope.Cut(stack.ErrSuperseded)
	}
}

// join waits for the hedge, and reports whether it had been started.
func (r *race) join(timer *time.Timer) (started bool) {
	if timer.Stop() {
		r.hedge.scope.Release()
		close(r.done)
		return false
	}
	<-r.done
	return true
}

// settle picks the leg whose result stands, and closes the other.
func (h *hedger) settle(r *race, c, fork *stack.Call, req *http.Request) *leg {
	winner, loser, why := &r.first, &r.hedge, transport.ReasonLost
	switch {
	case r.hedge.won:
		winner, loser, why = loser, winner, transport.ReasonWon
		c.Adopt(fork)
	case r.withheld != "":
		why = r.withheld
	case fork.Sends == 0:
		why = transport.ReasonRateLimited
	}
	c.Sends += fork.Sends
	header.CarryCookies(winner.resp, header.Cookies(loser.resp))
	loser.discard()
	h.host.Emit(req, transport.Event{Kind: transport.KindHedge, Reason: why})
	return winner
}

func (l *leg) discard() {
	body.Discard(l.resp)
	l.scope.Release()
}
