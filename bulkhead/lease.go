package bulkhead

import (
	"slices"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// grace is how long a body keeps its slot without showing that it needs one.
const grace = 5 * time.Second

// lease is a slot that is taken back if its holder goes quiet. The holder is a
// response body, or an RPC stream, which may rightly wait long for its headers.
type lease struct {
	table   *leases
	from    limit
	body    *stack.Tail // nil for an RPC stream
	since   mono.Time
	sized   bool // the body has a known length, so it is no quiet stream
	blocked bool // the body was in a Read at the last sweep
	index   int  // in table.held; -1 once the slot is back
}

// BodyEnded implements stack.Hook.
func (l *lease) BodyEnded(*stack.Tail, transport.Class) { l.release() }

// release gives the slot back, unless the lease has expired.
func (l *lease) release() {
	if l.table.end(l) {
		l.from.release()
	}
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

// leases is those of one bulkhead and of its tenants' shares. They expire only when someone needs to know.
type leases struct {
	mu      sync.Mutex
	held    []*lease
	sweepAt mono.Time // no lease can expire sooner

	waiters int
	sweeper *time.Timer // runs only while there are waiters
}

// grant turns a slot of from into a lease. Its holder is the body of r, or the RPC stream of c if r is nil.
func (t *leases) grant(from limit, c *stack.Call, r *stack.Result, now mono.Time) *lease {
	l := &lease{table: t, from: from, since: now}
	if r != nil {
		l.body, l.sized = c.Watch(r), r.Resp.ContentLength > 0
		l.body.OnEnd(l)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	l.index = len(t.held)
	t.held = append(t.held, l)
	if expiry := now.Add(grace); expiry < t.sweepAt {
		t.sweepAt = expiry
		t.scheduleSweep()
	}
	return l
}

// end removes l, and reports whether it was still held.
func (t *leases) end(l *lease) (held bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if held = l.index >= 0; held {
		t.remove(l)
	}
	return held
}

// addWaiters counts the calls that wait for a slot. While there are any, leases expire on time.
func (t *leases) addWaiters(n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.waiters += n; t.waiters == 0 || t.sweeper == nil {
		t.scheduleSweep()
	}
}

// sweep takes back the slots whose leases have expired.
func (t *leases) sweep() {
	for _, l := range t.removeExpired() {
		l.from.release()
	}
}

func (t *leases) removeExpired() (expired []*lease) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := mono.Now()
	if now < t.sweepAt {
		return nil
	}
	t.sweepAt = mono.Never
	for _, l := range slices.Backward(t.held) { // backward, since remove fills the gap from the end
		if expiry := l.expiry(now); expiry <= now {
			t.remove(l)
			expired = append(expired, l)
		} else {
			t.sweepAt = min(t.sweepAt, expiry)
		}
	}
	t.scheduleSweep()
	return expired
}

// The methods below need t.mu.

func (t *leases) remove(l *lease) {
	last := len(t.held) - 1
	t.held[last].index = l.index
	t.held[l.index], t.held[last] = t.held[last], nil
	t.held, l.index = t.held[:last], -1
}

func (t *leases) scheduleSweep() {
	t.sweeper = reschedule(t.sweeper, t.waiters > 0, t.sweepAt, t.sweep)
}
