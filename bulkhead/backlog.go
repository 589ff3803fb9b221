package bulkhead

import (
	"container/list"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// waiter is a call that waits for the automatic limit. A semaphore would not do here, since the order can change.
type waiter struct {
	leaves  mono.Time // when it stops waiting
	halfway mono.Time // halfway from the call's start to its cutoff

	ready chan struct{} // closed when it has been let in
	place *list.Element // nil once it has left the backlog
}

func (a *automatic) acquire(c *stack.Call, places int, until mono.Time) (got, waited bool) {
	w, got := a.join(c, places, until)
	if w == nil {
		return got, false
	}
	c.Sleep(mono.Until(withPatience(c, w.leaves)), w.ready)
	return a.leave(w), true
}

// join lets c in, or else gives it one of so many places in the backlog, if there is one left.
func (a *automatic) join(c *stack.Call, places int, until mono.Time) (w *waiter, got bool) {
	cutoff, slowest := c.Cutoff(mono.Never), c.Latency().Slowest
	a.mu.Lock()
	defer a.unlockAndTell()
	now := mono.Now()
	a.control.expire(now)
	a.dispatch()
	silent := a.heldBySilence()
	silenceIsUsual := now.Sub(a.silence.since) < 2*slowest // for calls of this kind
	switch {
	case a.take():
		return nil, true
	case silent && (silenceIsUsual || a.silence.probe(now)):
		a.awaiting++
		return nil, true
	case a.backlog.Len() >= places:
		return nil, false
	}
	w = &waiter{leaves: min(until, now.Add(a.control.maxWait())), halfway: c.Start.Add(cutoff.Sub(c.Start) / 2), ready: make(chan struct{})}
	if silent {
		w.leaves = min(cutoff, now.Add(silentWait))
	}
	w.place = a.backlog.PushBack(w)
	if a.backlog.Len() == 1 {
		a.control.startReview()
		a.scheduleReview()
	}
	return w, false
}

// leave ends w's wait, and reports whether it has been let in.
func (a *automatic) leave(w *waiter) (got bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if got = w.place == nil; !got {
		a.remove(w)
	}
	return got
}

// review runs on a timer, since no result may come to move the backlog. If a proven limit has
// stalled, it admits the newest waiter over the limit: the calls in flight may be waiting for
// that very call. A silent host gets that waiter as a probe.
func (a *automatic) review() {
	a.mu.Lock()
	defer a.unlockAndTell()
	if a.backlog.Len() == 0 {
		return
	}
	if a.control.reviewStall() || a.heldBySilence() && a.silence.probe(mono.Now()) {
		a.admit(a.backlog.Back().Value.(*waiter))
	}
	a.dispatch()
	a.scheduleReview()
}

// The methods below need a.mu.

// dispatch lets waiters in while there is room, in order. Under a proven limit there
// is more work than the host can do, so once the oldest waiter is past halfway, the
// newest go first: they can still be answered in time.
func (a *automatic) dispatch() {
	for a.backlog.Len() > 0 && a.hasRoom() {
		w := a.backlog.Front().Value.(*waiter)
		if a.control.proven() && mono.Now() > w.halfway {
			w = a.backlog.Back().Value.(*waiter)
		}
		a.admit(w)
	}
}

func (a *automatic) admit(w *waiter) {
	a.remove(w)
	a.awaiting++
	close(w.ready)
}

func (a *automatic) remove(w *waiter) {
	a.backlog.Remove(w.place)
	w.place = nil
	if a.backlog.Len() == 0 {
		a.scheduleReview()
	}
}

// scheduleReview sets a timer only while calls wait, so a healthy call pays for none.
func (a *automatic) scheduleReview() {
	at := a.control.reviewAt()
	if a.heldBySilence() {
		at = min(at, a.silence.nextProbe)
	}
	a.reviewer = reschedule(a.reviewer, a.backlog.Len() > 0, at, a.review)
}

// reschedule stops old, if it is not nil. If a timer is still needed, it returns one that calls f at the given time.
func reschedule(old *time.Timer, needed bool, at mono.Time, f func()) *time.Timer {
	if old != nil {
		old.Stop()
	}
	if !needed || at == mono.Never {
		return nil
	}
	return time.AfterFunc(max(mono.Until(at), 1), f)
}
