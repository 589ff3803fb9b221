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

	"github.com/resilienthttp/resilienthttp/transport"
)

// State is what a process has spent of one host's limits, and who is waiting.
//
// The limits are counted twice. Counting calls makes them wait, or refuses them,
// before they take a bulkhead slot. Counting attempts keeps retries, and calls that
// leave the bulkhead's queue together, within the limits on the wire.
type State struct{ calls, attempts stage }

// stage is one count of the limits, with its queue.
type stage struct {
	mu     sync.Mutex
	meters Meters
	queue  *Queue
}

// NewState returns a State with nothing spent.
func NewState() *State {
	s := new(State)
	for _, st := range []*stage{&s.calls, &s.attempts} {
		st.queue = newQueue(transport.ReasonRateLimited, &st.mu, &st.meters)
	}
	return s
}

// Set adopts limits, also for the requests that are already waiting.
func (s *State) Set(limits Limits) {
	s.calls.set(limits)
	s.attempts.set(limits)
}

func (s *stage) set(limits Limits) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.meters.Set(time.Now(), limits)
	s.queue.wake()
}
