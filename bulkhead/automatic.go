package bulkhead

import (
	"container/list"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/transport"
)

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
	name := a.cfg.hardRule()
	switch c := &a.control; {
	case a.heldBySilence():
		return transport.Rule{Name: transport.RuleSilence, Count: silentCeiling, Span: mono.Now().Sub(a.silence.since)}
	case c.provenBy == &c.queueing:
		name = transport.RuleQueueing
	case c.provenBy == &c.shedding:
		name = transport.RuleShedding
	}
	return transport.Rule{Name: name, Count: a.control.limit}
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
