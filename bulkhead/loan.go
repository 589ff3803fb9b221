package bulkhead

import (
	"net/http"
	"slices"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/mono"
)

// grace is how long a body keeps its slot without showing that it needs one.
const grace = 5 * time.Second

// loan is a slot held by a response body.
type loan struct {
	pool  *pool
	body  *body.Watched
	since mono.Time
	sized bool // the body has a known length, so reading it will end
	index int  // in pool.loans; -1 once the slot is back
}

// lend lets the body of resp keep the caller's slot.
func (p *pool) lend(resp *http.Response, now mono.Time) {
	l := &loan{pool: p, since: now, sized: resp.ContentLength > 0}
	l.body = body.Watch(resp, l)
	p.enter(l)
}

// lendUntilHeaders lets a request that may rightly wait long for its headers
// lose its slot as a body of unknown length does.
func (p *pool) lendUntilHeaders() *loan {
	l := &loan{pool: p, since: mono.Now()}
	p.enter(l)
	return l
}

func (p *pool) enter(l *loan) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l.index, p.loans = len(p.loans), append(p.loans, l)
	if lapse := l.since.Add(grace); lapse < p.sweepAt {
		p.sweepAt = lapse
		p.scheduleSweep()
	}
}

// BodyEnded implements body.Watcher.
func (l *loan) BodyEnded() {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	if l.index >= 0 {
		l.pool.recall(l)
	}
}

// lapse returns when the loan ends, unless the body is read again before that.
func (l *loan) lapse(now mono.Time) mono.Time {
	if !l.sized {
		return l.since.Add(grace)
	}
	began, blocked := l.body.LastRead()
	if blocked {
		return now.Add(grace)
	}
	return max(l.since, began).Add(grace)
}

// The methods below need p.mu.

func (p *pool) recall(l *loan) {
	last := len(p.loans) - 1
	p.loans[last].index = l.index
	p.loans[l.index], p.loans[last] = p.loans[last], nil
	p.loans, l.index = p.loans[:last], -1
	p.release()
}

// sweep takes back the slots whose loans have lapsed.
func (p *pool) sweep() {
	now := mono.Now()
	if now < p.sweepAt {
		return
	}
	p.sweepAt = mono.Never
	for _, l := range slices.Backward(p.loans) { // backward, since recall fills the gap from the end
		if lapse := l.lapse(now); lapse <= now {
			p.recall(l)
		} else {
			p.sweepAt = min(p.sweepAt, lapse)
		}
	}
	p.scheduleSweep()
}

// scheduleSweep sets a timer only while calls wait, so a healthy call pays for none.
func (p *pool) scheduleSweep() {
	switch {
	case p.queued == 0 || p.sweepAt == mono.Never:
	case p.sweeper != nil:
		p.sweeper.Reset(mono.Until(p.sweepAt))
	default:
		p.sweeper = time.AfterFunc(mono.Until(p.sweepAt), func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.sweep()
		})
	}
}
