package bulkhead

import (
	"math"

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

// wait is when a call began to wait, if it did, and the limit that it met.
type wait struct {
	since mono.Time
	rule  transport.Rule
}

// acquire is for a call that has found no room under l. It waits for as long as room would still be
// of use, and reports whether c has got it. Elsewhere is how many calls wait for the bulkhead's other limit.
//
// Under MaxConcurrent a call leaves once a usual answer would come too late. Otherwise it stays
// until its last moment, since a refusal that is quicker than a timeout only speeds up a loop of workers.
func (w *wait) acquire(c stack.Call, l limit, cfg *Config, elsewhere int) bool {
	fixed := cfg.MaxConcurrent > 0
	until := c.LastMoment()
	if fixed {
		until = c.Cutoff(mono.Never)
	}
	places := max(cfg.MaxQueue-elsewhere, 0)
	if c.PatienceLeft() > 0 {
		places = math.MaxInt
	}
	began := mono.Now()
	w.rule = l.rule()
	got, waited := l.acquire(&c, places, until)
	if !waited {
		if cfg.MaxQueue > 0 {
			w.rule = transport.Rule{Name: transport.RuleMaxQueue, Count: cfg.MaxQueue}
		}
		return got
	}
	w.since = began
	tooLate := fixed && mono.Now() >= c.Cutoff(mono.Never) // the host has slowed meanwhile
	if got && (tooLate || c.Req.Context().Err() != nil) {
		l.release()
		return false
	}
	return got
}

// note reports the wait, if there was one. An observer may panic, so any release must have been deferred.
func (w *wait) note(c *stack.Call) {
	if w.since != 0 {
		c.Waited(w.since, transport.ReasonBulkheadFull, w.rule)
	}
}

// refuse returns the result of a call that has got no room.
func (w *wait) refuse(c *stack.Call) stack.Result {
	w.note(c)
	r := c.GiveUp(ErrFull, transport.ReasonBulkheadFull, w.rule, c.Latency().Usual)
	r.HostDown = w.rule.Name == transport.RuleSilence
	return r
}

// withPatience returns when c stops waiting, if a call with no patience would stop at until.
func withPatience(c *stack.Call, until mono.Time) mono.Time {
	if c.Patience == 0 {
		return until
	}
	return max(min(until, c.Start.Add(c.Allowed())), c.PatientUntil())
}
