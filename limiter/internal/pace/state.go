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
}

// NewState returns a State with nothing spent.
func NewState() *State {
	s := new(State)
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
			if refusal := s.calls.pass(c, maxWait); refusal != nil {
				return *refusal
			}
			return next(c)
		}
	}
	attempts := func(next stack.Sender) stack.Sender {
		return func(a stack.Attempt) stack.Result {
			if refusal := s.attempts.pass(a.Call, maxWait); refusal != nil {
				return *refusal
			}
			return next(a)
		}
	}
	return calls, attempts
}

// pass returns nil once c may go on.
func (q *Queue) pass(c stack.Call, maxWait time.Duration) (refusal *stack.Result) {
	delay, refusal := q.Await(c, maxWait, nil)
	q.Report(c, delay)
	return refusal
}
