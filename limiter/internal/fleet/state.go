// Package fleet keeps the replicas of a program within shared limits, which a store counts.
//
// A turn is a moment at which one request may go, and a booking is one round trip
// to the store for a batch of turns. The first waiting attempt books for all that
// wait behind it, so a replica has at most one booking under way and holds one batch.
// While the store fails, the replica keeps to a local share of the limits.
package fleet

import (
	"slices"
	"time"

	"github.com/resilienthttp/resilienthttp/limiter/internal/pace"
	"github.com/resilienthttp/resilienthttp/transport"
)

// State is what one replica knows of one host's shared limits. It is the
// [pace.Meter] behind its own gate, whose lock guards every field.
type State struct {
	gate pace.Gate

	limits  pace.Limits
	strict  bool
	version int // counts the calls of set

	booked bookings
	local  pace.Meters // the local share, which stands in for a failing store
	health health
}

// NewState returns a State with no turns, and a store that is assumed to work.
func NewState() *State {
	s := new(State)
	s.gate.Init(transport.ReasonRateLimited, s)
	return s
}

// set adopts cfg's limits, also for the requests that are already waiting. Booked
// turns, the store's health and what is spent of the local share all stay.
func (s *State) set(cfg Config) {
	s.gate.Lock()
	defer s.gate.Unlock()
	now := time.Now()
	s.limits, s.strict = cfg.Limits, cfg.Strict
	s.version++
	s.booked.set(now, cfg.Limits, cfg.LocalShare)
	s.local.Set(now, shareOf(cfg.Limits, cfg.LocalShare))
	// Let enough calls wait for a booking to keep the whole rate going through
	// the slowest round trip: at 1,000 a second and 50 ms, that is 50 calls.
	s.gate.Overbook = int(min(max(cfg.Limits.Rate*storeTimeout.Seconds(), 1), maxBatch))
	s.gate.Wake()
}

// shareOf scales limits by share. Counts round down, but not to 0: a quarter of 10 is 2, and of 2 is 1.
func shareOf(limits pace.Limits, share float64) pace.Limits {
	scale := func(n int) int { return max(int(float64(n)*share), 1) }
	windows := slices.Clone(limits.Windows)
	for i := range windows {
		windows[i].Count = scale(windows[i].Count)
	}
	return pace.Limits{Rate: limits.Rate * share, Burst: scale(limits.Burst), Windows: windows}
}

// Wait implements [pace.Meter].
func (s *State) Wait(now time.Time, nth int) time.Duration {
	switch {
	case s.health.fault == "":
		return s.booked.wait(now, nth, s.gate.Attempts.Waiting())
	case s.strict:
		return 0 // admitAttempt refuses the request, with a reason that names the store
	}
	return s.local.Wait(now, nth)
}

// Take implements [pace.Meter].
func (s *State) Take(now time.Time) bool {
	if s.health.fault != "" {
		if s.strict {
			return true
		}
		s.booked.owed++
		return s.local.Take(now)
	}
	if !s.booked.take() {
		return false
	}
	s.local.DropToken(now) // or each outage would begin with a full local bucket, and so with a burst
	return true
}

// countRefusal notes a call that got no turn, as a sign of demand.
func (s *State) countRefusal() {
	s.gate.Lock()
	defer s.gate.Unlock()
	s.booked.refused++
}

// startProbe reports whether the caller has been chosen to try a failing store again.
func (s *State) startProbe() bool {
	s.gate.Lock()
	defer s.gate.Unlock()
	return s.health.startProbe()
}
