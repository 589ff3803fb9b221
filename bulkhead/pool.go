package bulkhead

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/resilienthttp/resilienthttp/internal/mono"
)

// pool hands out slots in order of arrival. A semaphore cannot be resized, so
// it is made larger than any limit, and the pool holds the excess.
type pool struct {
	sem      *semaphore.Weighted
	inFlight atomic.Int64

	mu       sync.Mutex
	open     int // slots in circulation; over the limit until enough have come back
	queued   int
	maxQueue int
	control  controller

	loans   []*loan
	spare   *loan       // the last to have ended, for reuse
	sweepAt mono.Time   // no loan can lapse sooner
	sweeper *time.Timer // sweeps for the calls that wait
}

// allSlots is more than can ever be in flight.
const allSlots = 1 << 30

// configure adopts cfg. Slots in use stay in use.
func (p *pool) configure(cfg Config) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sem == nil {
		p.sem, p.sweepAt = semaphore.NewWeighted(allSlots), mono.Never
		p.sem.TryAcquire(allSlots)
	}
	p.control, p.maxQueue = newController(cfg), cfg.MaxQueue
	p.resize()
}

// TryAcquire takes a slot if one is free and nobody is waiting.
func (p *pool) TryAcquire() bool {
	if !p.sem.TryAcquire(1) {
		return false
	}
	p.inFlight.Add(1)
	return true
}

// Release gives a slot back.
func (p *pool) Release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.release()
}

func (p *pool) release() {
	p.inFlight.Add(-1)
	if p.open > p.control.slots() {
		p.open--
		return
	}
	p.sem.Release(1)
}

// wait follows join. It waits until leaveAt or the end of ctx, and reports whether it got a slot.
func (p *pool) wait(ctx context.Context, leaveAt mono.Time) bool {
	defer p.leave()
	ctx, cancel := context.WithTimeout(ctx, mono.Until(leaveAt))
	defer cancel()
	if p.sem.Acquire(ctx, 1) != nil {
		return false
	}
	p.inFlight.Add(1)
	return true
}

// join takes a place in the queue, unless a lapsed loan frees a slot or the queue is full.
func (p *pool) join() (got, queued bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sweep()
	if p.TryAcquire() {
		return true, false
	}
	if p.queued >= p.maxQueue {
		return false, false
	}
	if p.queued++; p.queued == 1 {
		p.scheduleSweep()
	}
	return false, true
}

func (p *pool) leave() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.queued--; p.queued == 0 && p.sweeper != nil {
		p.sweeper.Stop()
		p.sweeper = nil
	}
}

// observe lets the controller move the limit, and follows it.
func (p *pool) observe(s sample) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.control.observe(s, p.queued+int(p.inFlight.Load()))
	p.resize()
}

// resize puts as many slots in circulation as the limit allows.
func (p *pool) resize() {
	slots := p.control.slots()
	for p.open > slots && p.sem.TryAcquire(1) {
		p.open--
	}
	if p.open < slots {
		p.sem.Release(int64(slots - p.open))
		p.open = slots
	}
}

// outlook returns the latency that a queued call should expect, and whether the
// limit is down to keep the host from queueing.
func (p *pool) outlook(recent time.Duration) (latency time.Duration, throttled bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.control.expect(recent), p.control.throttled()
}

func (p *pool) stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sweep() // an abandoned body must not make its host look busy for ever
	return Stats{Slots: p.control.slots(), InFlight: int(p.inFlight.Load()), Queued: p.queued}
}
