package limiter

import (
	"container/list"
	"slices"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// fetchEvery is how often the first waiter tries again, while its fetch changes nothing.
const fetchEvery = 100 * time.Millisecond

// A meter counts requests against a limit. Its gate's lock guards it, and now
// never goes backwards from one method call to the next.
type meter interface {
	// wait returns the time until the nth request from now may go, counting from 1.
	wait(now time.Time, nth int) time.Duration
	// take counts a request that is leaving.
	take(now time.Time)
}

// A gate makes requests wait their turn at a meter, in order of arrival. Every limit has one:
// a rate in this process or in a fleet, a tenant's share of that, and a server's quota.
//
// The meter is charged once for each request, as the request leaves. By then its call has
// a bulkhead slot, so the long wait must come earlier. A request therefore takes three steps:
//
//  1. The call waits, with no slot, for a reservation. If the meter has room for 5 requests
//     and 3 are reserved, 2 more calls get a reservation and the next call waits.
//  2. The attempt waits until it can hold a turn. With a reservation that is usually at
//     once. A retry has none, and goes ahead of all calls because it has a slot already.
//  3. Once the attempt holds a turn at each of its gates, it is charged at them all.
//
// So a request that is never sent has spent nothing.
type gate struct {
	mu     *sync.Mutex
	meter  meter
	reason transport.Reason // given for waits and refusals

	calls, attempts stage // steps 1 and 2
	// lapse is how long a reservation keeps other calls waiting.
	lapse time.Duration
	// overbook is how many calls may have a reservation although the meter has no room.
	overbook int
	// lifted says that a reload has taken the limit away. Requests then pass at once, and hold nothing.
	lifted bool
	// forfeit, if set, spends a token for a request that is not sent; see [claim.release].
	forfeit func(now time.Time)
}

func newGate(m meter, reason transport.Reason) gate {
	return gate{mu: new(sync.Mutex), meter: m, reason: reason, lapse: forever}
}

// A stage is one of a gate's two places to wait.
type stage struct {
	line         list.List // for each waiter, a channel that tells it to look at the meter again
	latestCutoff mono.Time // of all waiters since the line was last empty
	passed       moments   // of the requests that have yet to take their next step

	// fetch, if set, is called under no lock when the first waiter finds no turn. It reports whether to look again.
	fetch func(stack.Call) bool
	// spend, if set, charges a request as it passes. It reports false if a turn must be fetched first.
	spend func(now time.Time) bool
}

// untilTurn returns the time until the request at that position in the line of s may pass. The lock must be held.
func (g *gate) untilTurn(now time.Time, s *stage, position int) time.Duration {
	nth := len(g.attempts.passed) + position
	if s == &g.calls {
		nth += g.attempts.line.Len() + g.calls.passed.since(now.Add(1-g.lapse))
		if nth <= g.overbook {
			return 0
		}
	}
	return g.meter.wait(now, nth)
}

// wake has the first waiter of each line look at the meter again. The lock must be held.
func (g *gate) wake() {
	for _, first := range []*list.Element{g.attempts.line.Front(), g.calls.line.Front()} {
		if first != nil {
			select {
			case first.Value.(chan struct{}) <- struct{}{}:
			default:
			}
		}
	}
}

// lift lets go the requests that wait for a limit which is no longer in force.
func (g *gate) lift() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.lifted = true
	g.wake()
}

// A claim is one request's progress through a gate. An observer may panic while a claim waits, so defer its release first.
type claim struct {
	*gate
	stage *stage        // where the request waits, or which it has passed; nil if it has nothing at the gate
	place *list.Element // in the line of stage, or nil if it has passed
	since time.Time     // when it passed
}

// holdNow ends any reservation, and holds a turn if one is free. If spare is set,
// that must be a turn which no other request has reserved or is waiting for.
func (k *claim) holdNow(spare bool) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.drop()
	now := time.Now()
	if spare && k.untilTurn(now, &k.calls, k.calls.line.Len()+1) > 0 {
		return false
	}
	return k.untilTurn(now, &k.attempts, 1) == 0 && k.pass(now, &k.attempts)
}

// charge spends the turn that k holds, if it holds one. It returns the time of that.
func (k *claim) charge() (now time.Time) {
	if k.stage != nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		now = time.Now()
		k.meter.take(now)
		k.drop()
	}
	return now
}

// release gives up the place in line, reservation or turn that k has at its gate.
//
// That usually spends no token. But if a later layer has refused the call and other calls are waiting, one is spent.
// Otherwise the token would pass down the whole line at once, and a full bulkhead would refuse every call in it.
func (k *claim) release(refused bool) {
	if k.stage == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if refused && k.forfeit != nil && k.calls.line.Len() > 0 {
		k.forfeit(time.Now())
	}
	k.drop()
}

// await gives up what k has at its gate, and blocks until the request has passed s. It refuses c as soon
// as its turn is known to come after its cutoff: limit, or the last moment that leaves time for
// an answer, whichever is first.
func (k *claim) await(c *stack.Call, s *stage, limit mono.Time) (refusal *stack.Result) {
	began, cutoff := mono.Now(), cutoffOf(c, limit)
	var wait time.Duration
	var queued, delayed bool // delayed is by the meter, as opposed to a fetch or to waiters that were about to go
	for c.Req.Context().Err() == nil && (!queued || mono.Now() < c.Deadline) {
		var first, passed bool
		if wait, first, passed = k.look(s, cutoff); passed {
			if delay := mono.Now().Sub(began); delayed {
				c.Note(transport.Event{Kind: transport.KindWait, Reason: k.reason, Duration: delay})
				c.Note(transport.Event{Kind: transport.KindPaced, Reason: k.reason, Duration: delay})
			}
			return nil
		}
		if k.place == nil {
			break
		}
		queued = true
		nap := wait
		switch {
		case !first:
			// Look again just after cutoff, and from then on stay only while the meter has room. So a request with
			// a MaxWait of 0 waits for those ahead to be admitted, but not behind one that will sleep for 30 s.
			nap = max(mono.Until(cutoff), 0) + time.Millisecond
		case s.fetch == nil:
		case s.fetch(*c):
			continue
		default:
			nap = min(wait, fetchEvery)
		}
		delayed = delayed || wait > 0
		c.Sleep(nap, k.place.Value.(chan struct{}))
	}
	k.release(false)
	if queued {
		c.Waited(began, k.reason, transport.Rule{})
	}
	return new(c.GiveUp(ErrLimited, k.reason, tooLate(wait, cutoff, limit), wait))
}

// cutoffOf returns the latest turn that is of use to c. A turn at the limit is, and one at the very deadline is not.
func cutoffOf(c *stack.Call, limit mono.Time) mono.Time { return c.Cutoff(limit+1) - 1 }

// tooLate returns the rule that refuses a request whose turn, after wait, would be past its cutoff.
func tooLate(wait time.Duration, cutoff, limit mono.Time) transport.Rule {
	if cutoff == limit {
		return transport.Rule{Name: transport.RuleMaxWait, Span: wait}
	}
	return transport.Rule{Name: transport.RuleLateTurn, Span: wait}
}

// look passes s if the request's turn has come. Otherwise it leaves the request with a
// place in line, unless its turn would come after cutoff. For a request that already
// has a place, wait is the time until the first waiter's turn.
func (k *claim) look(s *stage, cutoff mono.Time) (wait time.Duration, first, passed bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.lifted {
		k.drop()
		return 0, true, true
	}
	now, position := time.Now(), 1
	if k.place == nil {
		k.drop()
		position += s.line.Len()
	}
	wait, first = k.untilTurn(now, s, position), s.line.Front() == k.place
	switch {
	case first && wait == 0 && k.pass(now, s):
		return 0, true, true
	case wait > max(mono.Until(cutoff), 0):
		k.drop()
	case k.place == nil:
		if first || cutoff > s.latestCutoff {
			s.latestCutoff = cutoff
		}
		k.stage, k.place = s, s.line.PushBack(make(chan struct{}, 1))
	}
	return wait, first, false
}

// pass takes the request past s, unless a turn must be fetched first. The lock must be held.
func (k *claim) pass(now time.Time, s *stage) bool {
	if s.spend != nil && !s.spend(now) {
		return false
	}
	k.drop()
	if s.spend == nil {
		k.stage, k.since = s, now
		s.passed = append(s.passed, now)
	}
	return true
}

// drop takes the request out of its stage. The lock must be held.
func (k *claim) drop() {
	switch {
	case k.stage == nil:
		return
	case k.place != nil:
		k.stage.line.Remove(k.place)
	default:
		k.stage.passed = k.stage.passed.without(k.since)
	}
	k.stage, k.place = nil, nil
	k.wake()
}

// moments is a list of times, in order.
type moments []time.Time

// since counts the times that are not before t.
func (m moments) since(t time.Time) int {
	i, _ := slices.BinarySearchFunc(m, t, time.Time.Compare)
	return len(m) - i
}

// without returns m less one t, if it has any.
func (m moments) without(t time.Time) moments {
	if i, found := slices.BinarySearchFunc(m, t, time.Time.Compare); found {
		return slices.Delete(m, i, i+1)
	}
	return m
}
