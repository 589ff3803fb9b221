package bulkhead

import (
	"cmp"
	"container/list"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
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

// probe reports whether a call may go to the silent host as a probe. Hung calls may hold
// their slots for minutes, and only a new call can find the host back.
func (s *silence) probe(now mono.Time) bool {
	if now < s.nextProbe {
		return false
	}
	s.nextProbe = now.Add(silentProbes.Interval(now.Sub(s.since)))
	return true
}

// automatic is the limit that follows what the host can take. Its controller lowers it after
// losses, and it stops calls to a host that has gone silent.
//
// It counts only the calls that await their headers. So a caller that holds a
// body open while it calls the host again never waits for itself.
type automatic struct {
	mu      sync.Mutex
	cfg     Config
	control controller
	silence silence

	awaiting int         // calls that have been let in and have no headers yet, also during a backoff or a wait for a slot
	backlog  list.List   // of *waiter, oldest first
	reviewer *time.Timer // runs only while calls wait
	raised   func()      // called with no lock held whenever the controller may have raised the limit
}

func (a *automatic) unlockAndTell() {
	a.mu.Unlock()
	a.raised()
}

func (a *automatic) configure(cfg Config) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.cfg = cfg
	a.control.configure(cfg)
	a.dispatch()
}

func (a *automatic) tryAcquire() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.take()
}

func (a *automatic) release() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.awaiting--
	a.dispatch()
	if a.backlog.Len() > 0 && a.heldBySilence() { // the waiters now need probes
		a.scheduleReview()
	}
}

// observe lets the controller move the limit, and admits the waiters that then have room.
func (a *automatic) observe(s sample) {
	a.mu.Lock()
	defer a.unlockAndTell()
	if !a.cfg.isAutomatic() { // the attempt began before a reload
		return
	}
	if s.kind != timedOut {
		a.silence = silence{since: s.ended}
	}
	wasProven := a.control.proven()
	if s.kind != otherResponse {
		a.control.observe(s, a.awaiting+a.backlog.Len())
	}
	a.dispatch()
	if !wasProven && a.control.proven() {
		a.control.startReview()
		a.scheduleReview()
	}
}

// stats counts as in flight only the calls that await their headers.
func (a *automatic) stats() Stats {
	a.mu.Lock()
	defer a.mu.Unlock()
	return Stats{Slots: a.control.limit, InFlight: a.awaiting, Queued: a.backlog.Len()}
}

func (a *automatic) rule() transport.Rule {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.heldBySilence() {
		return transport.Rule{Name: transport.RuleSilence, Count: silentCeiling, Span: mono.Now().Sub(a.silence.since)}
	}
	return transport.Rule{Name: cmp.Or(a.control.provenBy, a.cfg.hardRule()), Count: a.control.limit}
}

// The methods below need a.mu.

func (a *automatic) take() bool {
	if !a.hasRoom() {
		return false
	}
	if a.awaiting == 0 {
		a.silence.since = mono.Now()
	}
	a.awaiting++
	return true
}

func (a *automatic) hasRoom() bool { return a.underLimit() && !a.silent() }

func (a *automatic) underLimit() bool { return a.awaiting < a.control.limit }

// silent reports whether the host has so many calls in flight, and has answered none for so long, that it gets no more.
func (a *automatic) silent() bool {
	return a.cfg.MaxConcurrent == 0 && a.awaiting >= silentCeiling && mono.Now().Sub(a.silence.since) >= longestSilence
}

// heldBySilence reports whether only the host's silence keeps a call from a slot.
func (a *automatic) heldBySilence() bool { return a.underLimit() && a.silent() }
