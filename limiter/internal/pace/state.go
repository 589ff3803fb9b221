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
	mu                  sync.Mutex
	calls, attempts     Queue
	ofCalls, ofAttempts Meters
	holds               Holds // of ofAttempts
	refresh             func() bool
}

// NewState returns a State with nothing spent. Limits that change by themselves need
// a refresh, which is called while requests wait and reports whether it has called [State.Set].
func NewState(refresh func() bool) *State {
	s := &State{refresh: refresh}
	s.calls = Queue{reason: transport.ReasonRateLimited, mu: &s.mu, meter: callMeter{s}}
	s.attempts = Queue{reason: transport.ReasonRateLimited, mu: &s.mu, meter: &s.holds}
	s.holds = Holds{Limit: &s.ofAttempts, Queue: &s.attempts, Wake: s.wake}
	return s
}

// Set adopts limits, also for the requests that are already waiting.
func (s *State) Set(limits Limits) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ofCalls.Set(time.Now(), limits)
	s.ofAttempts.Set(time.Now(), limits)
	s.wake()
}

// wake tells both queues that the limits have more room, or less. The lock must be held.
func (s *State) wake() {
	s.calls.wake()
	s.attempts.wake()
}

// callMeter is the Meter of State.calls. It admits no call while attempts wait in line, or
// calls could come faster than attempts leave, and pile up in the bulkhead's slots.
type callMeter struct{ *State }

func (m callMeter) Wait(now time.Time, nth int) time.Duration {
	wait := m.ofCalls.Wait(now, nth)
	if ahead := m.attempts.Waiting(); ahead > 0 {
		wait = max(wait, m.holds.Wait(now, ahead))
	}
	return wait
}

func (m callMeter) Take(now time.Time) bool { return m.ofCalls.Take(now) }

// Layers returns what keeps calls and attempts within the limits of s.
func Layers(maxWait time.Duration, s *State) (stack.CallLayer, Limit) {
	calls := func(next stack.Caller) stack.Caller {
		return func(c stack.Call) stack.Result {
			delay, refusal := s.calls.await(c, MaxWait(&c, maxWait), s.refresh)
			if refusal != nil {
				return *refusal
			}
			admitted := time.Now()
			s.calls.Report(c, delay)
			r := next(c)
			if r.Sends == 0 {
				s.refund(admitted)
			}
			return r
		}
	}
	return calls, Limit{Await: func(a stack.Attempt, waited time.Duration) (*Holds, time.Duration, *stack.Result) {
		delay, refusal := s.attempts.await(a.Call, MaxWait(&a.Call, maxWait)-waited, s.refresh)
		if refusal != nil { // the line is shorter, and calls may be waiting for that
			s.mu.Lock()
			defer s.mu.Unlock()
			s.calls.wake()
		}
		return &s.holds, delay, refusal
	}}
}

// refund gives back what a call took, if a later layer kept it from being sent.
func (s *State) refund(admitted time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ofCalls.Forget(admitted)
	// The call keeps its token while others wait: they would each take
	// the token at once, only to be refused by the same full bulkhead.
	if bucket := s.ofCalls.bucket; bucket != nil && s.calls.Waiting() == 0 {
		bucket.ReserveN(time.Now(), -1)
	}
	s.calls.wake()
}
