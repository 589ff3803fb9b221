// Package pace makes requests wait their turn at a limit. It keeps the limits of a
// single process, and has the [Queue] and [Gate] on which packages fleet and follow stand.
//
// A call is one RoundTrip by the user, and an attempt is each request sent for that
// call, retries and hedges included. A turn is the moment at which a limit lets a
// request go.
package pace

import (
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// State is what a process has spent of one host's limits, and who is waiting.
//
// The limits are counted twice. Counting calls makes them wait, or refuses them,
// before they take a bulkhead slot. Counting attempts keeps retries, and calls that
// leave the bulkhead's queue together, within the limits on the wire.
type State struct {
	mu              sync.Mutex
	calls, attempts Queue
	refresh         func() bool
}

// NewState returns a State with nothing spent. Limits that change by themselves need
// a refresh, which is called while requests wait and reports whether it has called [State.Set].
func NewState(refresh func() bool) *State {
	s := &State{refresh: refresh}
	s.calls = Queue{reason: transport.ReasonRateLimited, mu: &s.mu, meter: new(Meters)}
	s.attempts = Queue{reason: transport.ReasonRateLimited, mu: &s.mu, meter: new(Meters)}
	return s
}

// Set adopts limits, also for the requests that are already waiting.
func (s *State) Set(limits Limits) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range []*Queue{&s.calls, &s.attempts} {
		q.meter.(*Meters).Set(time.Now(), limits)
		q.wake()
	}
}

// Layers makes s adopt limits, and returns the layers that keep calls and attempts within them.
func Layers(limits Limits, maxWait time.Duration, s *State) (stack.CallLayer, stack.AttemptLayer) {
	s.Set(limits)
	calls := func(next stack.Caller) stack.Caller {
		return func(c stack.Call) stack.Result {
			return s.pass(&s.calls, c, maxWait, func() stack.Result { return next(c) })
		}
	}
	attempts := func(next stack.Sender) stack.Sender {
		return func(a stack.Attempt) stack.Result {
			return s.pass(&s.attempts, a.Call, maxWait, func() stack.Result { return next(a) })
		}
	}
	return calls, attempts
}

// pass calls next once c has its turn in q.
func (s *State) pass(q *Queue, c stack.Call, maxWait time.Duration, next func() stack.Result) stack.Result {
	delay, refusal := q.await(c, maxWait, s.refresh)
	if refusal != nil {
		return *refusal
	}
	admitted := time.Now()
	q.Report(c, delay)
	r := next()
	if r.Sends == 0 {
		s.refund(q, admitted)
	}
	return r
}

// refund gives back what a request took from q, if a later layer kept it from being sent.
func (s *State) refund(q *Queue, admitted time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := q.meter.(*Meters)
	m.Forget(admitted)
	// An attempt keeps its token, since the bucket may have refilled meanwhile and the wire
	// would see more than Burst. So does a call while others wait: they would each take
	// the token at once, only to be refused by the same full bulkhead.
	if m.bucket != nil && q == &s.calls && q.Waiting() == 0 {
		m.bucket.ReserveN(time.Now(), -1)
	}
	q.wake()
}
