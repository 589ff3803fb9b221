package bulkhead

import (
	"math"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// A limit is something that a call may have to wait for: the host's slots, a tenant's share of them, or the automatic limit.
type limit interface {
	// tryAcquire lets a call in if there is room, which there never is while others wait for this limit.
	tryAcquire() bool
	// acquire waits for room until the given time, which the patience of c may extend. It
	// does not wait if as many calls as places are waiting already.
	acquire(c *stack.Call, places int, until mono.Time) (got, waited bool)
	// release ends what tryAcquire or acquire began.
	release()
	// rule returns what has set the limit.
	rule() transport.Rule
}

// A limitFunc returns the limit for a call of the given tenant, which may be nil.
type limitFunc func(*stack.Tenant) limit

// await is for a call that has found no room under l. It waits for as long as room would still be of use, and
// returns nil once c has got it. Elsewhere is how many calls wait for the bulkhead's other limit.
//
// Under MaxConcurrent a call leaves once a usual answer would come too late. Otherwise it stays
// until its last moment, since a refusal that is quicker than a timeout only speeds up a loop of workers.
func await(c stack.Call, l limit, cfg *Config, elsewhere int) (refusal *stack.Result) {
	fixed := cfg.MaxConcurrent > 0
	until := c.LastMoment()
	if fixed {
		until = c.Cutoff(mono.Never)
	}
	places := max(cfg.MaxQueue-elsewhere, 0)
	if c.PatienceLeft() > 0 {
		places = math.MaxInt
	}

	began, rule := mono.Now(), l.rule()
	got, waited := l.acquire(&c, places, until)
	var used bool
	defer func() { // an observer may panic
		if got && !used {
			l.release()
		}
	}()
	if waited {
		c.Waited(began, transport.ReasonBulkheadFull, rule)
	} else if cfg.MaxQueue > 0 {
		rule = transport.Rule{Name: transport.RuleMaxQueue, Count: cfg.MaxQueue}
	}
	tooLate := waited && fixed && mono.Now() >= c.Cutoff(mono.Never) // the host has slowed meanwhile
	if used = got && !tooLate && c.Req.Context().Err() == nil; used {
		return nil
	}
	r := c.GiveUp(ErrFull, transport.ReasonBulkheadFull, rule, c.Latency().Usual)
	r.HostDown = rule.Name == transport.RuleSilence
	return &r
}

// withPatience returns when c stops waiting, if a call with no patience would stop at until.
func withPatience(c *stack.Call, until mono.Time) mono.Time {
	if c.Patience == 0 {
		return until
	}
	return max(min(until, c.Start.Add(c.Allowed())), c.PatientUntil())
}

// unenforced is one call's view of a limit under ObserveOnly. A call that finds no room goes at once and
// takes no slot, so it keeps none from a call that really waits. Until it ends, it counts as one in the queue.
type unenforced struct {
	limit
	queue  *atomic.Int64
	queued bool
}

// unenforce returns limitOf as it is under ObserveOnly.
func unenforce(limitOf limitFunc, queue *atomic.Int64) limitFunc {
	return func(t *stack.Tenant) limit { return &unenforced{limit: limitOf(t), queue: queue} }
}

func (u *unenforced) acquire(c *stack.Call, places int, _ mono.Time) (got, waited bool) {
	if u.queue.Add(1) > int64(places) {
		u.queue.Add(-1)
		return false, false
	}
	defer func() {
		if !u.queued { // an observer has panicked
			u.queue.Add(-1)
		}
	}()
	c.WouldWait(transport.ReasonBulkheadFull, u.rule(), 0)
	u.queued = true
	return true, false
}

func (u *unenforced) release() {
	if u.queued {
		u.queue.Add(-1)
	} else {
		u.limit.release()
	}
}
