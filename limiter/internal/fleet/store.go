package fleet

import (
	"context"
	"errors"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter/internal/pace"
)

const (
	// MaxAhead is the furthest ahead that a turn is booked.
	MaxAhead = time.Minute
	// storeTimeout is the longest that a booking may take.
	storeTimeout = 50 * time.Millisecond
	// maxBatch is the most turns that one booking asks for.
	maxBatch = 256
	// An outage shorter than briefOutage may have been this replica's alone, while
	// the others used the whole limit. The replica then owes what it sent meanwhile.
	briefOutage = time.Second
)

// ErrDenied marks a store's error as a matter of credentials, and not an outage.
var ErrDenied = errors.New("limiter: the store denied access")

// A Store books up to count of host's turns, none further off than within. It
// returns the time until each turn, and until the next turn that is still free.
// A Store runs the user's code, so it is called under no lock.
type Store func(ctx context.Context, host string, limits pace.Limits, count int, within time.Duration) (turns []time.Duration, next time.Duration, err error)

// fetch books turns for the waiting attempts, if they have none and a booking is
// due. It reports whether the store was asked.
func (s *State) fetch(store Store, c stack.Call) bool {
	s.gate.Lock()
	within := max(mono.Until(s.gate.Attempts.LatestCutoff()), 0)
	count := 0
	if s.health.fault == "" {
		count = s.booked.wanted(time.Now(), s.gate.Attempts.Waiting(), within)
	}
	s.gate.Unlock()
	if count > 0 {
		s.book(store, c, count, within)
	}
	return count > 0
}

// book makes one booking. The turns are for all waiters, so cancelling req does not end the booking.
func (s *State) book(store Store, c stack.Call, count int, within time.Duration) {
	s.gate.Lock()
	limits, version := s.limits, s.version
	s.gate.Unlock()

	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.Req.Context()), storeTimeout)
	defer cancel()
	turns, next, err := store(ctx, c.Service.NameFor(c.Req), limits, count, min(within, MaxAhead))
	fault := faultOf(err)

	s.gate.Lock()
	defer s.gate.Unlock()
	now := time.Now()
	if s.health.fault != "" && now.Sub(s.health.failedAt) >= briefOutage {
		s.booked.owed = 0
	}
	if s.health.record(now, fault); err == nil {
		s.booked.add(now, turns, next)
	}
	if version != s.version { // the store answered for limits that have since been replaced
		s.booked.forecast = forecast{}
	}
	s.gate.Wake()
}
