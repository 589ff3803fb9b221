package bulkhead

import (
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

const (
	// A host that has answered nothing for longestSilence gets no more calls once silentCeiling are in flight.
	longestSilence = 30 * time.Second
	silentCeiling  = 1024
	// silentWait is how long a call waits for a slot at such a host, since a probe may be about to find it back.
	silentWait = time.Second
)

// silentProbes are what such a host still gets: one every 4 s after 2 minutes of silence.
var silentProbes = stack.ProbeSchedule{Divisor: 30, Soonest: time.Second, Latest: time.Minute}

// silence bounds the calls that pile up at a host which hangs, under an automatic limit.
type silence struct {
	since     mono.Time // the latest response, or the start of the calls in flight if that is later
	nextProbe mono.Time
}

// The methods below need a.mu.

// silent reports whether the host has so many calls in flight, and has answered none for so long, that it gets no more.
func (a *automatic) silent() bool {
	return a.cfg.MaxConcurrent == 0 && a.awaiting >= silentCeiling && mono.Now().Sub(a.silence.since) >= longestSilence
}

// heldBySilence reports whether only the host's silence keeps a call from a slot.
func (a *automatic) heldBySilence() bool { return a.underLimit() && a.silent() }

// probe reports whether a call may go to the silent host as a probe. Hung calls may hold
// their slots for minutes, and only a new call can find the host back.
func (s *silence) probe(now mono.Time) bool {
	if now < s.nextProbe {
		return false
	}
	s.nextProbe = now.Add(silentProbes.Interval(now.Sub(s.since)))
	return true
}
