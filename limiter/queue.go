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

// meter is one limit. Its queue's lock guards it, and the times that it is given never go back.
type meter interface {
	// wait returns the time until the nth request from now may go, counting from 1.
	wait(now time.Time, nth int) time.Duration
	// take counts one request.
	take(now time.Time)
}

// queue lets requests through its meters in order of arrival. Nothing is taken
// from a meter until a request goes, so a waiter that leaves has spent nothing
// and delays nobody.
type queue struct {
	maxWait time.Duration
	front   *semaphore.Weighted // held by the first waiter, which alone watches the clock

	mu      sync.Mutex
	meters  []meter
	waiting int
}

func newQueue(cfg *Config) *queue {
	q := &queue{maxWait: cfg.MaxWait, front: semaphore.NewWeighted(1)}
	if cfg.Rate > 0 {
		q.meters = append(q.meters, newBucket(cfg.Rate, cfg.burst()))
	}
	for _, w := range cfg.Windows {
		q.meters = append(q.meters, &slidingWindow{Window: w})
	}
	return q
}

func (q *queue) pace(c *stack.Call, req *http.Request, next stack.Handler) (*http.Response, error) {
	if err := q.await(req.Context(), c); err != nil {
		return nil, err
	}
	return next(c, req)
}

// await returns nil once the request may go.
func (q *queue) await(ctx context.Context, c *stack.Call) error {
	if ctx.Err() != nil {
		return c.Err(ctx)
	}
	wait, admitted, queued := q.join(c.Deadline)
	if admitted {
		return nil
	}
	if !queued {
		return c.Refuse(ErrLimited, transport.ReasonRateLimited, wait)
	}
	if q.waitTurn(ctx, c.Deadline) {
		return nil
	}
	q.leave()
	return c.Err(ctx)
}

// waitTurn reports whether the request was admitted before ctx ended or the deadline passed.
func (q *queue) waitTurn(ctx context.Context, deadline mono.Time) bool {
	ctx, cancel := context.WithTimeout(ctx, mono.Until(deadline))
	defer cancel()
	if q.front.Acquire(ctx, 1) != nil {
		return false
	}
	defer q.front.Release(1)
	for wait := q.tryTake(); wait > 0; wait = q.tryTake() {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// join admits the request now, queues it, or finds that its turn would come too late.
func (q *queue) join(deadline mono.Time) (wait time.Duration, admitted, queued bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	wait = q.wait(now, q.waiting+1)
	switch {
	case wait == 0 && q.waiting == 0:
		q.take(now)
		return 0, true, false
	case wait > q.maxWait || wait > 0 && wait >= mono.Until(deadline):
		return wait, false, false
	}
	q.waiting++
	return wait, false, true
}

func (q *queue) leave() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting--
}

// tryTake admits the first waiter, or returns how long it has yet to wait.
func (q *queue) tryTake() time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	wait := q.wait(now, 1)
	if wait == 0 {
		q.take(now)
		q.waiting--
	}
	return wait
}

func (q *queue) wait(now time.Time, nth int) (longest time.Duration) {
	for _, m := range q.meters {
		longest = max(longest, m.wait(now, nth))
	}
	return longest
}

func (q *queue) take(now time.Time) {
	for _, m := range q.meters {
		m.take(now)
	}
}
