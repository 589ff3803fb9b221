package retry

import (
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/delivery"
	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// race is an attempt on the caller's goroutine and, once that is slow, a hedge on a
// goroutine of its own. The first good answer wins. A request that fails never ends the other.
type race struct {
	*layer
	call   stack.Call
	number int // of the first request
	guard  *delivery.Terms

	// These describe the first request once it is sent.
	first *stack.Scope
	tried stack.Endpoints

	// One of these may be set while the first request is in flight. They are read once it has returned.
	second   *second
	withheld transport.Reason
}

// second is the second request of a race.
type second struct {
	scope   stack.Scope
	decided atomic.Bool // a good answer has been chosen

	done     chan struct{} // closed when the fields below are final
	result   stack.Result
	won      bool
	panicked any
}

// race makes the attempt a, and hedges it after delay. Both requests have ended by the time it returns.
func (l *layer) race(a *stack.Attempt, delay time.Duration) stack.Result {
	r := &race{layer: l, call: a.Call, number: a.Number, guard: a.Guard}
	defer r.end()
	a.Overdue, a.OverdueAfter = r, delay
	result := l.next(*a)
	if r.withheld != "" {
		a.Note(transport.Event{Kind: transport.KindHedge, Reason: r.withheld})
	}
	if r.second != nil {
		return r.settle(result)
	}
	return result
}

// Watch implements stack.Overdue.
func (r *race) Watch(first *stack.Scope, tried stack.Endpoints) { r.first, r.tried = first, tried }

// Ring implements stack.Overdue. It starts the hedge, if that is allowed.
func (r *race) Ring(mono.Time) (next mono.Time) {
	if r.first.LastInterim() != 0 { // the host is working on the first request
		return mono.Never
	}
	if r.withheld = r.admitHedge(&r.call); r.withheld == "" {
		a := stack.Attempt{Call: r.call, Number: r.number + 1, Extra: true, Beside: true, Tried: r.tried, Guard: r.guard}
		a.Req = a.Req.WithContext(dial.WithFresh(a.Req.Context())) // HTTP/2 would put it on the same connection
		r.second = &second{done: make(chan struct{})}
		r.second.scope.Open(&a)
		go r.run(r.second, a)
	}
	return mono.Never
}

func (r *race) run(s *second, a stack.Attempt) {
	defer close(s.done)
	defer func() { s.panicked = recover() }() // for the caller's goroutine to raise
	defer release(r.bulkheads)
	s.result = r.next(a)
	// A 4xx may only mean that the host is still working on the first request.
	good := s.result.Class == transport.Success && !mayBeCausedByRepeating(s.result.Status(), true, true)
	s.won = good && !s.decided.Swap(true)
	if s.won {
		r.first.Cut(stack.ErrSuperseded)
	}
}

// settle waits for the second request, picks the result that stands and closes the other.
func (r *race) settle(first stack.Result) stack.Result {
	s := r.second
	if first.Class == transport.Success && !s.decided.Swap(true) {
		s.scope.Cut(stack.ErrSuperseded)
	}
	<-s.done
	if s.panicked != nil {
		panic(s.panicked)
	}
	winner, loser := first, s.result
	if s.won {
		winner, loser = loser, winner
		s.scope.EndWith(&winner)
		r.second = nil
	}
	winner.Sends += loser.Sends
	winner.Tried, winner.Untried = winner.Tried|loser.Tried, winner.Untried && (loser.Untried || loser.Sends == 0)
	winner.MayHaveArrived = winner.MayHaveArrived || loser.MayHaveArrived
	header.CarryCookies(winner.Resp, header.Cookies(loser.Resp))
	body.Discard(loser.Resp)
	r.call.Note(transport.Event{Kind: transport.KindHedge, Reason: s.outcome()})
	return winner
}

func (s *second) outcome() transport.Reason {
	switch {
	case s.won:
		return transport.ReasonWon
	case s.result.Sends == 0:
		return transport.ReasonRateLimited
	}
	return transport.ReasonLost
}

// end cancels a second request that has not won. After a panic it is still
// running, and must not outlive the call.
func (r *race) end() {
	if r.second != nil {
		r.second.scope.Cancel()
		<-r.second.done
	}
}
