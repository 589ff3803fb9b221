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

// loan is a slot held by a response body, or by a request that may rightly wait long for its headers.
type loan struct {
	pool    *pool
	body    *body.Watched // nil for a request
	since   mono.Time
	sized   bool // the body has a known length, so it is no quiet stream
	blocked bool // in a Read, when last looked at
	index   int  // in pool.loans; -1 once the slot is back
}

// lend lets the body of resp keep the caller's slot.
func (p *pool) lend(resp *http.Response, now mono.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.newLoan(now)
	l.body, l.sized = body.Watch(resp, l), resp.ContentLength > 0
}

// lendUntilHeaders turns the slot of a long poll or an RPC stream into a loan. That
// of a stream lapses, as the slot of a quiet body does.
func (p *pool) lendUntilHeaders(lapses bool) *loan {
	p.mu.Lock()
	defer p.mu.Unlock()
	if lapses {
		return p.newLoan(mono.Now())
	}
	return p.newLoan(mono.Never)
}

// BodyEnded implements body.Watcher.
func (l *loan) BodyEnded() {
	p := l.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.index >= 0 {
		p.recall(l)
	}
	*l, p.spare = loan{pool: p}, l // a body ends once, so it is done with l
}

// lapse returns when the loan ends, unless the body is read again before that.
func (l *loan) lapse(now mono.Time) mono.Time {
	if l.body == nil {
		return l.since.Add(grace)
	}
	began, blocked := l.body.LastRead()
	blocked = blocked && l.sized
	if blocked || l.blocked { // a long Read that has returned may have done so just now
		l.since = now
	}
	l.blocked = blocked
	return max(l.since, began).Add(grace)
}

// The methods below need p.mu.

func (p *pool) newLoan(now mono.Time) *loan {
	l := p.spare
	if p.spare = nil; l == nil {
		l = &loan{pool: p}
	}
	l.since, l.index, p.loans = now, len(p.loans), append(p.loans, l)
	if lapse := now.Add(grace); lapse < p.sweepAt {
		p.sweepAt = lapse
		p.scheduleReview()
	}
	p.awaiting--
	p.dispatch()
	return l
}

func (p *pool) recall(l *loan) {
	last := len(p.loans) - 1
	p.loans[last].index = l.index
	p.loans[l.index], p.loans[last] = p.loans[last], nil
	p.loans, l.index = p.loans[:last], -1
	p.dispatch()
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
}
