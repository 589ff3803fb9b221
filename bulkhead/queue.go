package bulkhead

import (
	"container/list"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// waiter is a call in the queue.
type waiter struct {
	joined  mono.Time
	leaves  mono.Time // when it stops waiting
	halfway mono.Time // halfway from the call's start to its cutoff
	// stays keeps the call in the queue past its cutoff, when a usual answer would come too late. It is
	// set under an automatic limit, since a refusal that is quicker than a timeout only speeds up a loop of workers.
	stays bool
	rule  transport.Rule // the limit that it waits for

	ready chan struct{} // closed when it has been given a slot
	place *list.Element // nil once it has left the queue
}

// delay is when a call began to wait, if it did, and the limit that it met.
type delay struct {
	since mono.Time
	rule  transport.Rule
}

func (d *delay) note(c *stack.Call) {
	if d.since != 0 {
		c.Waited(d.since, transport.ReasonBulkheadFull, d.rule)
	}
}

// await is for a call that has found no free slot. It waits for as long as a slot would
// still be of use, fills in waited, and reports whether c has got a slot.
func (p *pool) await(c *stack.Call, waited *delay) bool {
	w, got := p.join(c, c.Cutoff(mono.Never))
	if got {
		return true
	}
	if w == nil {
		waited.rule = p.fullRule()
		return false
	}
	*waited = delay{w.joined, w.rule}
	c.Sleep(mono.Until(w.leaves), w.ready)
	if !p.leave(w) {
		return false
	}
	if c.Req.Context().Err() != nil || !w.stays && mono.Now() >= c.Cutoff(mono.Never) {
		p.release() // the caller has left, or the host has slowed meanwhile
		return false
	}
	return true
}

// join takes a slot, or else a place in the queue if there is one. A call with patience always gets a place.
func (p *pool) join(c *stack.Call, cutoff mono.Time) (w *waiter, got bool) {
	patientUntil, slowest := c.PatientUntil(), c.Latency().Slowest
	p.mu.Lock()
	defer p.mu.Unlock()
	now := mono.Now()
	p.sweep()
	p.control.expire(now)
	p.dispatch()
	silent := p.heldBySilence()
	switch {
	case p.take(c.Polls):
		return nil, true
	case silent && (now.Sub(p.silence.since) < 2*slowest || p.silence.probe(now)): // such calls have been that slow before, or c is a probe
		p.awaiting++
		return nil, true
	case p.queue.Len() >= p.maxQueue && now >= patientUntil:
		return nil, false
	}
	w = &waiter{joined: now, halfway: c.Start.Add(cutoff.Sub(c.Start) / 2), stays: p.fixed == 0, rule: p.rule(), ready: make(chan struct{})}
	switch {
	case silent:
		w.leaves = min(cutoff, now.Add(silentWait))
	case w.stays:
		w.leaves = min(c.LastMoment(), now.Add(p.control.maxWait()))
	default:
		w.leaves = min(cutoff, now.Add(p.control.maxWait()))
	}
	if c.Patience > 0 {
		w.leaves = max(min(w.leaves, c.Start.Add(c.Allowed())), patientUntil)
	}
	w.place = p.queue.PushBack(w)
	if p.queue.Len() == 1 {
		p.control.startReview()
		p.scheduleReview()
	}
	return w, false
}

// leave ends w's wait, and reports whether it has been given a slot.
func (p *pool) leave(w *waiter) (got bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if got = w.place == nil; !got {
		p.dequeue(w)
	}
	return got
}

// The methods below need p.mu.

// dispatch gives the free slots to waiters, in order. Under a proven limit there
// is more work than the host can do, so once the oldest waiter is past halfway, the
// newest go first: they can still be answered in time.
func (p *pool) dispatch() {
	for p.queue.Len() > 0 && p.hasRoom() {
		w := p.queue.Front().Value.(*waiter)
		if p.control.proven() && mono.Now() > w.halfway {
			w = p.queue.Back().Value.(*waiter)
		}
		p.admit(w)
	}
}

func (p *pool) admit(w *waiter) {
	p.dequeue(w)
	p.awaiting++
	close(w.ready)
}

func (p *pool) dequeue(w *waiter) {
	p.queue.Remove(w.place)
	w.place = nil
	if p.queue.Len() == 0 && p.reviewer != nil {
		p.reviewer.Stop()
		p.reviewer = nil
	}
}

// scheduleReview sets a timer only while calls wait, so a healthy call pays for none.
func (p *pool) scheduleReview() {
	at := min(p.sweepAt, p.control.reviewAt())
	if p.heldBySilence() {
		at = min(at, p.silence.nextProbe)
	}
	switch {
	case p.queue.Len() == 0 || at == mono.Never:
	case p.reviewer != nil:
		p.reviewer.Reset(max(mono.Until(at), 1))
	default:
		p.reviewer = time.AfterFunc(max(mono.Until(at), 1), p.review)
	}
}

// review runs on a timer, since no result may come to move the queue. It takes back the slots
// of bodies that nobody reads. If a proven limit has stalled, it admits the newest waiter
// over the limit: the calls in flight may be waiting for that very call. A silent host gets
// that waiter as a probe.
func (p *pool) review() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sweep()
	if p.queue.Len() > 0 && (p.control.reviewStall() && !p.full() || p.heldBySilence() && p.silence.probe(mono.Now())) {
		p.admit(p.queue.Back().Value.(*waiter))
	}
	p.dispatch()
	p.scheduleReview()
}
