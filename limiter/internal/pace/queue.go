package pace

import (
	"container/list"
	"errors"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// ErrLimited is the cause of every refusal.
var ErrLimited = errors.New("limiter: over the rate limit")

// fetchEvery is how often the first waiter tries again, while its fetch changes nothing.
const fetchEvery = 100 * time.Millisecond

// DefaultMaxWait is the default of Limiter.MaxWait.
const DefaultMaxWait = 30 * time.Second

// MaxWait returns how long c may wait for a turn. Its patience lengthens only the default wait.
func MaxWait(c *stack.Call, configured time.Duration) time.Duration {
	if configured != DefaultMaxWait {
		return configured
	}
	return max(configured, c.PatienceLeft())
}

// Queue lets requests through a [Meter] in order of arrival. Nothing is taken from
// the meter until a request goes, so a waiter that leaves has spent nothing and
// delays nobody.
type Queue struct {
	reason transport.Reason // given for this queue's waits and refusals
	mu     *sync.Mutex      // shared with the meter's owner; guards the fields below

	meter        Meter
	line         list.List // for each waiter, a channel that tells it to look at the meter again
	latestCutoff mono.Time // of all waiters since the queue was last empty
}

// await blocks until c may go, and returns how long the limit delayed c. It refuses
// c as soon as its turn is known to come after its cutoff: the end of maxWait, or
// the last moment that leaves time for an answer, whichever is first.
//
// If fetch is not nil, await calls it, under no lock, when c is first in line and
// the meter has no turn ready, and again every fetchEvery. fetch reports whether
// the meter may have changed.
func (q *Queue) await(c stack.Call, maxWait time.Duration, fetch func() bool) (delay time.Duration, refusal *stack.Result) {
	if c.Req.Context().Err() != nil {
		return 0, new(c.Stopped())
	}
	began := mono.Now()
	cutoff := c.Cutoff(began.Add(maxWait).Add(1)) - 1 // a turn at the very deadline is too late
	wait, admitted, place := q.join(began, cutoff)
	if place != nil {
		var delayed bool
		switch wait, admitted, delayed = q.waitInLine(c, place, cutoff, fetch); {
		case !admitted:
			c.Waited(began, q.reason, transport.Rule{})
		case delayed:
			delay = mono.Now().Sub(began)
		}
	}
	if admitted {
		return delay, nil
	}
	rule := transport.Rule{Name: transport.RuleLateTurn, Span: wait}
	if cutoff == began.Add(maxWait) {
		rule.Name = transport.RuleMaxWait
	}
	return 0, new(c.GiveUp(ErrLimited, q.reason, rule, wait))
}

// Report tells the observer of a delay that await returned. An observer may
// panic, so first defer the release of whatever await granted.
func (q *Queue) Report(c stack.Call, delay time.Duration) {
	if delay > 0 {
		c.Note(transport.Event{Kind: transport.KindWait, Reason: q.reason, Duration: delay})
		c.Note(transport.Event{Kind: transport.KindPaced, Reason: q.reason, Duration: delay})
	}
}

// Waiting returns the number of waiters. The lock must be held.
func (q *Queue) Waiting() int { return q.line.Len() }

// LatestCutoff returns the time after which no waiter wants a turn. The lock must be held.
func (q *Queue) LatestCutoff() mono.Time { return q.latestCutoff }

// join admits a request now, gives it a place in line, or finds that its turn would come after cutoff.
func (q *Queue) join(began, cutoff mono.Time) (wait time.Duration, admitted bool, place *list.Element) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now, ahead := time.Now(), q.line.Len()
	wait = q.meter.Wait(now, ahead+1)
	switch {
	case wait == 0 && ahead == 0 && q.meter.Take(now):
		return 0, true, nil
	case wait > max(cutoff.Sub(began), 0):
		return wait, false, nil
	case ahead == 0 || cutoff > q.latestCutoff:
		q.latestCutoff = cutoff
	}
	return wait, false, q.line.PushBack(make(chan struct{}, 1))
}

// waitInLine waits for a turn that comes by cutoff. delayed reports whether the
// meter held the request back, as opposed to a fetch or to waiters that were about to go.
func (q *Queue) waitInLine(c stack.Call, place *list.Element, cutoff mono.Time, fetch func() bool) (wait time.Duration, admitted, delayed bool) {
	defer func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.leave(place)
	}()
	for ctx := c.Req.Context(); ctx.Err() == nil && mono.Now() < c.Deadline; {
		var first bool
		wait, first, admitted = q.look(place)
		nap, left := wait, max(mono.Until(cutoff), 0)
		switch {
		case admitted || wait > left:
			return wait, admitted, delayed
		case !first:
			// Look again just after cutoff, and from then on stay only while the meter has room. So a request with
			// a MaxWait of 0 waits for those ahead to be admitted, but not behind one that will sleep for 30 s.
			nap = left + time.Millisecond
		case fetch == nil:
		case fetch():
			continue
		default:
			nap = min(wait, fetchEvery)
		}
		delayed = delayed || wait > 0
		c.Sleep(nap, place.Value.(chan struct{}))
	}
	return wait, false, delayed
}

// look returns the time until the next turn, and admits the waiter at place if that turn is its own and has come.
func (q *Queue) look(place *list.Element) (wait time.Duration, first, admitted bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	wait, first = q.meter.Wait(now, 1), q.line.Front() == place
	if admitted = first && wait == 0 && q.meter.Take(now); admitted {
		q.leave(place) // under the same lock, or a newcomer would count this request as both spent and waiting
	}
	return wait, first, admitted
}

// leave gives up a place, if it is still in line. The lock must be held.
func (q *Queue) leave(place *list.Element) {
	q.line.Remove(place)
	q.wake()
}

// wake has the first waiter look at the meter again. The lock must be held.
func (q *Queue) wake() {
	if first := q.line.Front(); first != nil {
		select {
		case first.Value.(chan struct{}) <- struct{}{}:
		default:
		}
	}
}
