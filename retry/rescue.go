package retry

import (
	"cmp"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// A rescue is a second request for a read that is overdue, sent while the first is still
// in flight. If the slowest recent answer took 2 s, a read is overdue after 4 s.
const (
	// unknownOverdue is when a read is overdue if its kind has no record.
	unknownOverdue = 10 * time.Second
	// leastOverdue keeps a pause of the network or the garbage collector from
	// doubling the requests to a quick host. A caller with less time waits a third of its time.
	leastOverdue = time.Second
)

// rescueDelay returns how long the attempt a may wait before it is overdue, and
// is joined by a second request. It returns 0 if a gets no rescue.
func (s *series) rescueDelay(a *stack.Attempt) time.Duration {
	switch {
	case s.left < 2, !s.call.OnlyReads, a.Polls, !canDouble(&a.Call):
		return 0
	case a.PerAttempt > 0: // the user has said how long an attempt may take
		return 0
	case a.Expected.Answers == 0:
		return unknownOverdue
	}
	return max(2*a.Expected.Slowest, min(leastOverdue, a.Allowed()/3))
}

// canDouble reports whether c's request can be in flight twice. A long upload
// cannot, since its two readers might share one file.
func canDouble(c *stack.Call) bool {
	return !body.NeedsTracking(c.Req) && len(c.Req.Header["Upgrade"]) == 0
}

// admitRescue decides on a rescue for the attempt that began at the given time. An admitted
// rescue has taken a slot and been paid for. Otherwise next is when to ask again.
func (l *layer) admitRescue(c *stack.Call, began, now mono.Time) (admitted bool, next mono.Time) {
	waited, record := now.Sub(began), &c.Service.Evidence
	// The host may have slowed down for everyone since the attempt began.
	latency := record.Latency(c.Kind)
	if overdue := began.Add(2 * latency.Slowest); overdue > now {
		return false, overdue
	}
	if needs := cmp.Or(latency.Usual, waited); now.Add(needs) > c.Deadline {
		return false, mono.Never
	}
	next = now.Add(max(waited/16, time.Millisecond))
	if !l.breaker.Closed() || !record.Overtaken(c.Kind, began) && !l.claimProbe(now, waited) || !l.bulkhead.TryAcquire() {
		return false, next
	}
	if admitted = l.budget.spend(); !admitted {
		l.bulkhead.Release()
	}
	return admitted, next
}

// claimProbe reports whether a rescue may go although no newer request of its kind has been answered.
// The host may then be hung or queueing, and a second request for every call would
// only double its load. So one rescue goes as a probe, and a call that has waited 4 s
// sends another only if the last probe is at least 4 s old.
func (l *layer) claimProbe(now mono.Time, waited time.Duration) bool {
	last := l.lastProbe.Load()
	return now.Sub(mono.Time(last)) >= waited && l.lastProbe.CompareAndSwap(last, int64(now))
}
