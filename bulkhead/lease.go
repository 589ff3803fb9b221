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

// lease is a slot held by a response body, or by a request that may rightly wait long for its headers.
type lease struct {
	pool    *pool
	body    *body.Watched // nil for a request
	since   mono.Time
	sized   bool // the body has a known length, so it is no quiet stream
	blocked bool // the body was in a Read at the last sweep
	index   int  // in pool.leases; -1 once the slot is back
}

// leaseToBody lets the body of resp keep the caller's slot.
func (p *pool) leaseToBody(resp *http.Response, now mono.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := p.newLease(now)
	l.body, l.sized = body.Watch(resp, l), resp.ContentLength > 0
}

// leaseUntilHeaders turns the slot of a long poll or an RPC stream into a lease. A
// stream's lease expires, as a quiet body's does.
func (p *pool) leaseUntilHeaders(expires bool) *lease {
	p.mu.Lock()
	defer p.mu.Unlock()
	if expires {
		return p.newLease(mono.Now())
	}
	return p.newLease(mono.Never)
}

// BodyEnded implements body.Watcher.
func (l *lease) BodyEnded() {
	p := l.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.index >= 0 {
		p.reclaim(l)
	}
	*l, p.reusable = lease{pool: p}, l // a body ends only once, so nothing else refers to l
}

// expiry returns when the lease ends, unless the body is read again before that.
func (l *lease) expiry(now mono.Time) mono.Time {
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

// newLease turns a slot of a call that awaits its headers into a lease.
func (p *pool) newLease(now mono.Time) *lease {
	l := p.reusable
	p.reusable = nil
	if l == nil {
		l = &lease{pool: p}
	}
	l.since, l.index = now, len(p.leases)
	p.leases = append(p.leases, l)
	if expiry := now.Add(grace); expiry < p.sweepAt {
		p.sweepAt = expiry
		p.scheduleReview()
	}
	p.awaiting--
	p.dispatch()
	return l
}

func (p *pool) reclaim(l *lease) {
	last := len(p.leases) - 1
	p.leases[last].index = l.index
	p.leases[l.index], p.leases[last] = p.leases[last], nil
	p.leases, l.index = p.leases[:last], -1
	p.dispatch()
}

// sweep takes back the slots whose leases have expired.
func (p *pool) sweep() {
	now := mono.Now()
	if now < p.sweepAt {
		return
	}
	p.sweepAt = mono.Never
	for _, l := range slices.Backward(p.leases) { // backward, since reclaim fills the gap from the end
		if expiry := l.expiry(now); expiry <= now {
			p.reclaim(l)
		} else {
			p.sweepAt = min(p.sweepAt, expiry)
		}
	}
}
