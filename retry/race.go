package retry

import (
	"cmp"
	"sync"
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

// A rescue that can go to another endpoint adds no load to the slow endpoint. So it may go
// as soon as peerOverdue, once peerAnswers requests of its kind have been answered.
const (
	peerOverdue = 100 * time.Millisecond
	peerAnswers = 8
)

// race is an attempt on the caller's goroutine and, once that is slow, a second
// request on a goroutine of its own: a hedge or a rescue. The first good answer
// wins. A request that fails never ends the other.
type race struct {
	*layer
	call   stack.Call
	number int // of the first request
	guard  *delivery.Terms
	// hedge and rescue are how long after the sending each is due, or 0 if it is not.
	hedge, rescue time.Duration

	// These describe the first request once it is sent.
	first *stack.Scope
	tried stack.Endpoints

	// These are set while the first request is in flight, and read once it has returned.
	second        *second
	hedgeWithheld transport.Reason
}

// second is the second request of a race.
type second struct {
	scope   stack.Scope
	rescue  bool
	after   time.Duration // how long the first request had waited
	decided atomic.Bool   // a good answer has been chosen

	done     chan struct{} // closed when the fields below are final
	result   stack.Result
	won      bool
	panicked any
}

// races holds zeroed records. Nearly every read needs one, and nearly none starts a second request.
var races = sync.Pool{New: func() any { return new(race) }}

// race makes the attempt a, leaves its result in result, and reports whether that took
// a rescue. Both requests have ended by the time it returns.
func (l *layer) race(a *stack.Attempt, hedge, rescue time.Duration, result *stack.Result) (rescued bool) {
	r := races.Get().(*race)
	defer r.end()
	r.layer, r.call, r.number, r.guard, r.hedge, r.rescue = l, a.Call, a.Number, a.Guard, hedge, rescue
	a.Overdue, a.OverdueAfter = r, cmp.Or(hedge, rescue)
	if hedge == 0 && a.Expected.Answers >= peerAnswers {
		a.OverdueWithPeer = min(rescue, max(2*a.Expected.Slowest, peerOverdue))
	}
	*result = l.next(*a)
	if r.hedgeWithheld != "" {
		a.Note(transport.Event{Kind: transport.KindHedge, Reason: r.hedgeWithheld})
	}
	if s := r.second; s != nil {
		*result = r.settle(*result)
		rescued = s.rescue && s.result.Sends > 0
	}
	return rescued
}

// Watch implements stack.Overdue.
func (r *race) Watch(first *stack.Scope, tried stack.Endpoints) { r.first, r.tried = first, tried }

// Ring implements stack.Overdue. It starts the second request, if that is allowed.
func (r *race) Ring(now mono.Time) (next mono.Time) {
	if r.first.LastInterim() != 0 { // the host is working on the first request
		return mono.Never
	}
	began, admitted := r.first.Began, false
	isRescue := r.hedge == 0 || r.hedgeWithheld != "" // a withheld hedge may still be followed by a rescue
	if isRescue {
		admitted, next = r.admitRescue(&r.call, began, now)
	} else if r.hedgeWithheld = r.admitHedge(&r.call); r.hedgeWithheld == "" {
		admitted = true
	} else if next = mono.Never; r.rescue > 0 {
		next = max(began.Add(r.rescue), now.Add(time.Millisecond))
	}
	if !admitted {
		return next
	}
	a := stack.Attempt{Call: r.call, Number: r.number + 1, Beside: true, Tried: r.tried, Guard: r.guard}
	if isRescue { // HTTP/2 would put it on the very connection that may have died in silence
		a.Req = a.Req.WithContext(dial.WithSpare(a.Req.Context()))
	}
	r.second = &second{rescue: isRescue, after: now.Sub(began), done: make(chan struct{})}
	r.second.scope.Open(&a)
	go r.run(r.second, a)
	return mono.Never
}

func (r *race) run(s *second, a stack.Attempt) {
	defer close(s.done)
	defer func() { s.panicked = recover() }() // for the caller's goroutine to raise
	defer r.bulkhead.Release()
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
	r.account(s)
	return winner
}

// account reports what came of the second request. Like a retry, a rescue that
// succeeds or is not sent costs nothing from the budget.
func (r *race) account(s *second) {
	sent := s.result.Sends > 0
	if s.rescue && (s.won || !sent) {
		r.budget.refund()
	}
	e := transport.Event{Kind: transport.KindHedge, Reason: transport.ReasonLost}
	switch {
	case s.rescue && !sent:
		return
	case s.rescue:
		e = transport.Event{Kind: transport.KindRetry, Reason: transport.ReasonOverdue, Attempt: r.number, Duration: s.after}
	case s.won:
		e.Reason = transport.ReasonWon
	case !sent:
		e.Reason = transport.ReasonRateLimited
	}
	r.call.Note(e)
}

// end cancels a second request that has not won. After a panic it is still
// running, and must not outlive the call.
func (r *race) end() {
	if r.second != nil {
		r.second.scope.Cancel()
		<-r.second.done
	}
	*r = race{}
	races.Put(r)
}
