package bulkhead

import (
	"cmp"
	"container/list"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/transport"
)

// ceiling is the most calls in flight under an automatic limit.
const ceiling = 10_000

// pool hands out slots. A call holds one while it awaits its response headers,
// and then leases it to the response body.
//
// The controller's limit covers only the calls that await their headers. So a
// caller that holds a body open while it calls the host again never waits for itself.
type pool struct {
	mu       sync.Mutex
	most     int  // all slots, leased or not: MaxConcurrent or the ceiling
	fixed    int  // MaxConcurrent; 0 if the limit is automatic
	isShare  bool // the slots are one partition's part of another pool
	maxQueue int
	control  controller
	silence  silence

	awaiting int // calls that hold a slot and await their headers
	leases   []*lease
	reusable *lease    // the last lease to have ended, which saves an allocation
	sweepAt  mono.Time // no lease can expire sooner

	queue    list.List   // of *waiter, oldest first
	reviewer *time.Timer // runs only while calls wait
}

// configure adopts cfg. Slots in use stay in use.
func (p *pool) configure(cfg Config) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.most, p.fixed, p.maxQueue = cmp.Or(cfg.MaxConcurrent, ceiling), cfg.MaxConcurrent, cfg.MaxQueue
	p.control.configure(cfg, p.most)
	p.dispatch()
}

func (p *pool) tryAcquire(polls bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.take(polls)
}

// take takes a slot if one is free. While calls wait, dispatch leaves none under the limit.
// A long poll keeps the host no busier than an idle connection does, so under an automatic
// limit it needs only a free slot.
func (p *pool) take(polls bool) bool {
	if exempt := polls && p.fixed == 0; p.full() || !exempt && !p.hasRoom() {
		return false
	}
	if p.awaiting == 0 {
		p.silence.since = mono.Now()
	}
	p.awaiting++
	return true
}

func (p *pool) hasRoom() bool { return p.underLimit() && !p.silent() }

func (p *pool) underLimit() bool { return !p.full() && p.awaiting < p.control.limit }

func (p *pool) full() bool { return p.awaiting+len(p.leases) >= p.most }

func (p *pool) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.awaiting--
	p.dispatch()
	if p.queue.Len() > 0 && p.heldBySilence() { // the waiters now need probes
		p.scheduleReview()
	}
}

// observe lets the controller move the limit, and admits the waiters that then have room.
func (p *pool) observe(s sample) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.kind != timedOut {
		p.silence = silence{since: s.ended}
	}
	wasProven := p.control.proven()
	if s.kind != otherResponse {
		p.control.observe(s, p.awaiting+p.queue.Len())
	}
	p.dispatch()
	if !wasProven && p.control.proven() {
		p.control.startReview()
		p.scheduleReview()
	}
}

func (p *pool) stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sweep() // an abandoned body must not make its host look busy for ever
	return Stats{Slots: p.control.limit, InFlight: p.awaiting + len(p.leases), Queued: p.queue.Len()}
}

// rule returns what has set the limit. It needs the lock.
func (p *pool) rule() transport.Rule {
	name := transport.RuleDemand
	switch c := &p.control; {
	case p.isShare:
		name = transport.RuleShare
	case p.heldBySilence():
		return transport.Rule{Name: transport.RuleSilence, Count: silentCeiling, Span: mono.Now().Sub(p.silence.since)}
	case c.provenBy == &c.queueing:
		name = transport.RuleQueueing
	case c.provenBy == &c.shedding:
		name = transport.RuleShedding
	case p.fixed > 0:
		name = transport.RuleMaxConcurrent
	}
	return transport.Rule{Name: name, Count: p.control.limit}
}

// fullRule returns why a call can have neither a slot nor a place in the queue.
func (p *pool) fullRule() transport.Rule {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.maxQueue == 0 {
		return p.rule()
	}
	return transport.Rule{Name: transport.RuleMaxQueue, Count: p.maxQueue}
}
