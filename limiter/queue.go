package limiter

import (
	"context"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// queue lets requests through a meter in order of arrival. Nothing is taken from
// the meter until a request goes, so a waiter that leaves has spent nothing and
// delays nobody.
type queue struct {
	host   *stack.Host
	reason transport.Reason    // for its waits and refusals
	front  *semaphore.Weighted // held by the first waiter, which alone watches the meter
	news   chan struct{}       // tells that waiter to look again
	// fetch, if set, lets the first waiter restock the meter, under no lock. It
	// reports whether there may be news.
	fetch func(*http.Request) bool

	mu      *sync.Mutex
	meter   meter
	waiting int
	latest  mono.Time // the last moment at which any waiter would take a turn
}

func newQueue(host *stack.Host, reason transport.Reason, mu *sync.Mutex, m meter) *queue {
	return &queue{host: host, reason: reason, mu: mu, meter: m, front: semaphore.NewWeighted(1), news: make(chan struct{}, 1)}
}

// await returns once req may go, with the time that the limit held it. It refuses
// req as soon as its turn is known to come after maxWait, or too late for an answer.
func (q *queue) await(c *stack.Call, req *http.Request, maxWait time.Duration) (held time.Duration, err error) {
	ctx := req.Context()
	if ctx.Err() != nil {
		return 0, c.Err(ctx)
	}
	began := mono.Now()
	last := min(began.Add(maxWait), c.LastStart(q.host.Latency.Get())-1)
	wait, admitted, queued := q.join(began, last)
	if queued {
		var wasHeld bool
		if wait, admitted, wasHeld = q.stand(req, last, c.Deadline, wait > 0); wasHeld {
			held = mono.Now().Sub(began)
		}
	}
	if admitted {
		return held, nil
	}
	if err := c.Err(ctx); err != nil {
		return 0, err
	}
	return 0, c.Refuse(ErrLimited, q.reason, wait)
}

// report tells the observer of a wait. That may panic, so it comes once the turn has an owner.
func (q *queue) report(req *http.Request, held time.Duration) {
	if held > 0 {
		q.host.Emit(req, transport.Event{Kind: transport.KindPaced, Reason: q.reason, Duration: held})
	}
}

// join admits the request now, queues it, or finds that its turn would come too late.
func (q *queue) join(began, last mono.Time) (wait time.Duration, admitted, queued bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	wait = q.meter.wait(now, q.waiting+1)
	switch {
	case wait == 0 && q.waiting == 0 && q.meter.take(now):
		return 0, true, false
	case wait > max(last.Sub(began), 0):
		return wait, false, false
	case q.waiting == 0 || last > q.latest:
		q.latest = last
	}
	q.waiting++
	return wait, false, true
}

// stand waits in line for a turn that comes by the time last. It also reports
// whether the limit held the request, as it is known to if held is true.
func (q *queue) stand(req *http.Request, last, deadline mono.Time, held bool) (wait time.Duration, admitted, wasHeld bool) {
	defer func() {
		if !admitted {
			q.leave()
		}
	}()
	ctx, cancel := context.WithTimeout(req.Context(), mono.Until(deadline))
	defer cancel()
	if wait, ok := q.reachFront(ctx, last); !ok {
		return wait, false, held
	}
	defer q.front.Release(1)
	for ctx.Err() == nil {
		if wait, admitted = q.tryFirst(); admitted || wait > max(mono.Until(last), 0) {
			break
		}
		if q.fetch != nil && q.fetch(req) {
			continue
		}
		if held = true; wait == 0 {
			continue // the meter has just changed
		}
		select {
		case <-time.After(wait):
		case <-q.news:
		case <-ctx.Done():
		}
	}
	return wait, admitted, held
}

// reachFront waits to be first. Past the time last it stays only while the meter
// holds nobody back, since those ahead may have more patience than it has.
func (q *queue) reachFront(ctx context.Context, last mono.Time) (wait time.Duration, ok bool) {
	for ctx.Err() == nil && wait == 0 {
		patience, cancel := context.WithTimeout(ctx, max(mono.Until(last), 0)+time.Millisecond)
		err := q.front.Acquire(patience, 1)
		cancel()
		if err == nil {
			return 0, true
		}
		q.mu.Lock()
		wait = q.meter.wait(time.Now(), 1)
		q.mu.Unlock()
	}
	return wait, false
}

// tryFirst admits the first waiter, or returns how long it has yet to wait.
func (q *queue) tryFirst() (wait time.Duration, admitted bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	if wait = q.meter.wait(now, 1); wait > 0 || !q.meter.take(now) {
		return wait, false
	}
	q.waiting--
	return 0, true
}

func (q *queue) leave() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting--
}

// wake has the first waiter look at the meter again. The lock must be held.
func (q *queue) wake() {
	if q.waiting > 0 {
		select {
		case q.news <- struct{}{}:
		default:
		}
	}
}
