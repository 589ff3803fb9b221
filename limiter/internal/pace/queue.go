package pace

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// ErrLimited is the cause of every refusal.
var ErrLimited = errors.New("limiter: over the rate limit")

const fetchEvery = 100 * time.Millisecond

// Queue lets requests through a [Meter] in order of arrival. Nothing is taken from
// the meter until a request goes, so a waiter that leaves has spent nothing and
// delays nobody.
type Queue struct {
	reason  transport.Reason    // given for this queue's waits and refusals
	front   *semaphore.Weighted // held by the first waiter, which alone watches the meter
	changed chan struct{}       // tells the first waiter to look at the meter again

	mu           *sync.Mutex // shared with the meter's owner; guards the fields below
	meter        Meter
	waiting      int
	latestCutoff mono.Time // of all waiters since the queue was last empty
}

func newQueue(reason transport.Reason, mu *sync.Mutex, m Meter) *Queue {
	return &Queue{reason: reason, mu: mu, meter: m, front: semaphore.NewWeighted(1), changed: make(chan struct{}, 1)}
}

// Await blocks until c may go, and returns how long the limit delayed c. It refuses
// c as soon as its turn is known to come after its cutoff: the end of maxWait, or
// the last moment that leaves time for an answer, whichever is first.
//
// If fetch is not nil, Await calls it, under no lock, when c is first in line and
// the meter has no turn ready, and again every fetchEvery. fetch reports whether
// the meter may have changed.
func (q *Queue) Await(c stack.Call, maxWait time.Duration, fetch func() bool) (delay time.Duration, refusal *stack.Result) {
	ctx := c.Req.Context()
	if ctx.Err() != nil {
		return 0, new(c.Stopped())
	}
	began := mono.Now()
	cutoff := c.Cutoff(began.Add(maxWait).Add(1)) - 1 // a turn at the very deadline is too late
	wait, admitted, queued := q.join(began, cutoff)
	if queued {
		delayed := wait > 0
		var slept bool
		if wait, admitted, slept = q.waitInLine(ctx, cutoff, c.Deadline, fetch); delayed || slept {
			delay = mono.Now().Sub(began)
		}
	}
	if admitted {
		return delay, nil
	}
	if queued {
		c.Waited(began, q.reason, transport.Rule{})
	}
	rule := transport.Rule{Name: transport.RuleLateTurn, Span: wait}
	if cutoff == began.Add(maxWait) {
		rule.Name = transport.RuleMaxWait
	}
	return 0, new(c.GiveUp(ErrLimited, q.reason, rule, wait))
}

// Report tells the observer of a delay that Await returned. An observer may
// panic, so first defer the release of whatever Await granted.
func (q *Queue) Report(c stack.Call, delay time.Duration) {
	if delay > 0 {
		c.Note(transport.Event{Kind: transport.KindWait, Reason: q.reason, Duration: delay})
		c.Note(transport.Event{Kind: transport.KindPaced, Reason: q.reason, Duration: delay})
	}
}

// Waiting returns the number of waiters. The lock must be held.
func (q *Queue) Waiting() int { return q.waiting }

// LatestCutoff returns the time after which no waiter wants a turn. The lock must be held.
func (q *Queue) LatestCutoff() mono.Time { return q.latestCutoff }

// join admits a request now, queues it, or finds that its turn would come after cutoff.
func (q *Queue) join(began, cutoff mono.Time) (wait time.Duration, admitted, queued bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	wait = q.meter.Wait(now, q.waiting+1)
	switch {
	case wait == 0 && q.waiting == 0 && q.meter.Take(now):
		return 0, true, false
	case wait > max(cutoff.Sub(began), 0):
		return wait, false, false
	case q.waiting == 0 || cutoff > q.latestCutoff:
		q.latestCutoff = cutoff
	}
	q.waiting++
	return wait, false, true
}

// waitInLine waits for a turn that comes by cutoff. slept reports whether the
// meter held the request back at the front; time spent in fetch does not count.
func (q *Queue) waitInLine(ctx context.Context, cutoff, deadline mono.Time, fetch func() bool) (wait time.Duration, admitted, slept bool) {
	defer func() {
		if !admitted {
			q.leave()
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, mono.Until(deadline))
	defer cancel()
	if wait, ok := q.reachFront(ctx, cutoff); !ok {
		return wait, false, false
	}
	defer q.front.Release(1)
	for ctx.Err() == nil {
		if wait, admitted = q.tryFirst(); admitted || wait > max(mono.Until(cutoff), 0) {
			break
		}
		if fetch != nil && fetch() {
			continue
		}
		if slept = true; wait == 0 {
			continue // the meter changed between tryFirst and fetch
		}
		nap := wait
		if fetch != nil {
			nap = min(wait, fetchEvery)
		}
		select {
		case <-time.After(nap):
		case <-q.changed:
		case <-ctx.Done():
		}
	}
	return wait, admitted, slept
}

// reachFront waits until the request is first in line. After cutoff, the request
// stays only while the meter has room, which is checked every millisecond. So a
// request with a MaxWait of 0 can wait for those ahead to be admitted, but not
// behind a waiter that will sleep for 30 s.
func (q *Queue) reachFront(ctx context.Context, cutoff mono.Time) (wait time.Duration, ok bool) {
	for ctx.Err() == nil && wait == 0 {
		untilCutoff, cancel := context.WithTimeout(ctx, max(mono.Until(cutoff), 0)+time.Millisecond)
		err := q.front.Acquire(untilCutoff, 1)
		cancel()
		if err == nil {
			return 0, true
		}
		q.mu.Lock()
		wait = q.meter.Wait(time.Now(), 1)
		q.mu.Unlock()
	}
	return wait, false
}

// tryFirst admits the first waiter, or returns how long that waiter has yet to wait.
func (q *Queue) tryFirst() (wait time.Duration, admitted bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	if wait = q.meter.Wait(now, 1); wait > 0 || !q.meter.Take(now) {
		return wait, false
	}
	q.waiting--
	return 0, true
}

func (q *Queue) leave() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting--
}

// wake has the first waiter look at the meter again. The lock must be held.
func (q *Queue) wake() {
	if q.waiting > 0 {
		select {
		case q.changed <- struct{}{}:
		default:
		}
	}
}
