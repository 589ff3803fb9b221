package retry

import (
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// race is an attempt on the caller's goroutine and, once that is overdue, a second
// request on a goroutine of its own. The first good answer wins. A request that
// fails never ends the other.
type race struct {
	*layer
	first stack.Attempt

	// These are set while first is in flight, and read once it has returned.
	second   *second
	withheld transport.Reason // why there is no second
}

type second struct {
	scope    stack.Scope
	decided  atomic.Bool   // a good answer has been chosen
	done     chan struct{} // closed when the fields below are final
	result   stack.Result
	won      bool
	panicked any
}

// race makes the attempt a. Both requests have ended by the time it returns.
func (l *layer) race(a stack.Attempt, delay time.Duration) stack.Result {
	r := &race{layer: l, first: a}
	a.Overdue, a.OverdueAfter = r, delay
	defer r.endSecond()
	result := l.next(a)
	switch {
	case r.second != nil:
		result = r.settle(result)
	case r.withheld != "":
		a.Note(transport.Event{Kind: transport.KindHedge, Reason: r.withheld})
	}
	return result
}

// Overdue implements stack.Overdue. It starts the second request, if that is allowed.
func (r *race) Overdue(late *stack.Scope, _ mono.Time) mono.Time {
	if r.withheld = r.admitHedge(r.first.Call); r.withheld == "" {
		r.second = &second{done: make(chan struct{})}
		a := stack.Attempt{Call: r.first.Call, Number: r.first.Number + 1, Beside: true, Guard: r.first.Guard}
		go r.run(r.second, r.second.scope.Open(a), late)
	}
	return mono.Never
}

func (r *race) run(s *second, a stack.Attempt, late *stack.Scope) {
	defer close(s.done)
	defer func() { s.panicked = recover() }() // for the caller's goroutine to raise
	defer r.bulkhead.Release()
	s.result = r.next(a)
	// A 4xx may only mean that the host is still working on the first request.
	good := s.result.Class == transport.Success && !mayBeCausedByRepeating(s.result.Status(), true, true)
	if s.won = good && !s.decided.Swap(true); s.won {
		late.Cut(stack.ErrSuperseded)
	}
}

// settle waits for the second request, picks the result that stands and closes the other.
func (r *race) settle(first stack.Result) stack.Result {
	s := r.second
	if first.Class == transport.Success && !s.decided.Swap(true) {
		s.scope.Cut(stack.ErrSuperseded)
	}
	if <-s.done; s.panicked != nil {
		panic(s.panicked)
	}
	winner, loser, why := first, s.result, transport.ReasonLost
	switch {
	case s.won:
		winner, loser, why = loser, winner, transport.ReasonWon
		s.scope.EndWith(winner)
		r.second = nil
	case s.result.Sends == 0:
		why = transport.ReasonRateLimited
	}
	winner.Sends += loser.Sends
	winner.MayHaveArrived = winner.MayHaveArrived || loser.MayHaveArrived
	header.CarryCookies(winner.Resp, header.Cookies(loser.Resp))
	body.Discard(loser.Resp)
	r.first.Note(transport.Event{Kind: transport.KindHedge, Reason: why})
	return winner
}

// endSecond ends a second request that has not won. After a panic it is still
// running, and must not outlive the call.
func (r *race) endSecond() {
	if r.second != nil {
		r.second.scope.Cancel()
		<-r.second.done
	}
}
