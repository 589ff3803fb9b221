// Package fleet keeps the replicas of a program within shared limits, which a store counts.
//
// A turn is a moment at which one request may go, and a booking is one round trip
// to the store for a batch of turns. The first waiting attempt books for all that
// wait behind it, so a replica has at most one booking under way and holds one batch.
// While the store fails, the replica keeps to a local share of the limits. When the
// store is back, the replica reports what it sent, and keeps to its share until the
// other replicas have had time to do the same.
package fleet

import (
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter/internal/pace"
	"github.com/resilienthttp/resilienthttp/transport"
)

// State is what one replica knows of one host's shared limits. It is the
// [pace.Meter] behind its own gate, whose lock guards every field below the gate.
type State struct {
	underWay *atomic.Int64 // bookings, for all the hosts of the client
	outage   stack.Line    // of the calls with patience that wait for a failing store
	gate     pace.Gate

	strict  bool
	version int // counts the calls of set

	booked bookings
	share  share
	health health
}

// NewState returns a State with no turns, and a store that is assumed to work. It
// counts its bookings in underWay while they last.
func NewState(underWay *atomic.Int64) *State {
	s := &State{underWay: underWay, outage: stack.NewLine(), share: share{unbooked: new(pace.Meters)}}
	s.gate.Init(transport.ReasonRateLimited, s)
	return s
}

// Set adopts cfg's limits, also for the requests that are already waiting. Booked
// turns, the store's health and what is spent of the local share all stay.
func (s *State) Set(cfg Config) {
	s.gate.Lock()
	defer s.gate.Unlock()
	now := time.Now()
	s.strict = cfg.Strict
	s.version++
	s.booked.set(cfg.Limits, cfg.LocalShare)
	s.share.set(now, cfg.Limits, cfg.LocalShare)
	// Let enough calls wait for a booking to keep the whole rate going through
	// a slow round trip: at 1,000 a second and 50 ms, that is 50 calls.
	s.gate.Reserved.Overbook = int(min(max(cfg.Limits.Rate*storeTimeout.Seconds(), 1), maxBatch))
}

// Wait implements [pace.Meter].
func (s *State) Wait(now time.Time, nth int) time.Duration {
	switch brief := maxBackoff - now.Sub(s.health.failedAt); {
	case s.health.fault == "":
		// An overdue turn is kept for a waiter that is merely slow to wake. Just after an outage it is
		// not, since the local share may have held the waiter back for much longer.
		if s.gate.Attempts.Waiting() == 0 || now.Sub(s.health.settledAt) < maxKeep {
			s.booked.lapse(now)
		}
		return max(s.booked.wait(now, nth), s.heldBack(now, nth))
	case s.strict:
		return 0 // admit refuses the request, with a reason that names the store
	case brief > 0: // the store may be back in a moment, so a request beyond the share is not yet refused
		return min(s.share.wait(now, nth), brief)
	}
	return s.share.wait(now, nth)
}

// settling returns how long the replica still keeps to its share, once the store is back.
func (s *State) settling(now time.Time) time.Duration {
	if s.strict {
		return 0
	}
	return s.health.settledAt.Sub(now)
}

// heldBack returns how long the share holds back the nth request, once the store is back.
func (s *State) heldBack(now time.Time, nth int) time.Duration {
	if left := s.settling(now); left > 0 {
		return min(s.share.wait(now, nth), left)
	}
	return 0
}

// Take implements [pace.Meter].
func (s *State) Take(now time.Time) bool {
	working := s.health.fault == ""
	// A probe that is due comes first, since the store may be back and others may be booking.
	if s.health.probeDue() || working && !s.booked.take() {
		return false
	}
	if working || !s.strict {
		s.share.record(now, working)
	}
	return true
}
