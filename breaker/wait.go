package breaker

import (
	"cmp"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/internal/timelimit"
	"github.com/resilienthttp/resilienthttp/transport"
)

// giveWay is how long a call that would make a poor probe waits for another call to take the probe.
const giveWay = time.Second

// turnToProbe returns when c may take the probe that is due at the given time. Two kinds of call give way
// to others: a call that is short of time, and a call that cannot be resent, if its patience lasts that long.
func turnToProbe(c *stack.Call, due mono.Time) mono.Time {
	switch cutoff, later := c.Cutoff(mono.Never), due.Add(giveWay); {
	case shortOfTime(c, cutoff):
		return due.Add(min(giveWay, cutoff.Sub(c.Start)/4))
	case c.LastChance && later < c.PatientUntil():
		return later
	}
	return due
}

// shortOfTime reports whether c has waited away half its time, and has less than three usual answers' time to
// spare: 1.2 s, if answers take 400 ms. If such calls took every probe, they would time out and keep the breaker open for good.
func shortOfTime(c *stack.Call, cutoff mono.Time) bool {
	ample := cmp.Or(3*c.Expected.Usual, timelimit.Short)
	return mono.Until(cutoff) < min(ample, cutoff.Sub(c.Start)/2)
}

// lines is where calls wait for the breaker under MaxWait or patience. The call at the head
// of a line goes as the next probe. The calls that cannot be resent give way, so they have a line of their own.
type lines struct{ usual, lastChance stack.Line }

// of returns the line for c. The state's lock must be held.
func (l *lines) of(c *stack.Call) stack.Line {
	if l.usual == nil {
		l.usual, l.lastChance = stack.NewLine(), stack.NewLine()
	}
	if c.LastChance {
		return l.lastChance
	}
	return l.usual
}

// hold is a denial, with all else that the call needs in order to wait outside the state's lock.
type hold struct {
	denial
	rule     transport.Rule
	observed bool            // the denial is only to be reported
	changed  <-chan struct{} // closed when the call should ask again

	// These are zero unless there is an outage; see [outage.delays].
	waitUntil mono.Time // until then, the call waits even with no MaxWait or patience
	notBefore mono.Time // the earliest that the caller should get the refusal
}

// await returns a zero Result once c may pass, or its refusal if it may not wait that long.
func (l *layers) await(c *stack.Call, held *hold, a *admission) stack.Result {
	waitedFor := held.rule
	since, held := l.wait(c, held, a)
	c.Waited(since, transport.ReasonBreakerOpen, waitedFor)
	switch {
	case held == nil:
	case held.observed:
		c.Note(transport.Event{Kind: transport.KindWouldRefuse, Reason: transport.ReasonBreakerOpen, Rule: held.rule})
	case c.Req.Context().Err() != nil:
		return c.Stopped()
	default:
		refusal := c.Refuse(ErrOpen, transport.ReasonBreakerOpen, held.rule, held.retryAfter())
		refusal.HostDown, refusal.NotBefore = true, held.notBefore
		return refusal
	}
	return stack.Result{}
}

// wait asks again whenever there is news for c, until c may pass or may wait no longer. It
// returns when c began to wait, if it did, and its last hold, which is nil if it may pass.
func (l *layers) wait(c *stack.Call, held *hold, a *admission) (since mono.Time, last *hold) {
	var heads stack.Line // the line in which c is first, or nil
	defer func() { heads.Leave() }()
	for ; held != nil && !held.observed; held = l.ask(c, true, a) {
		now := held.at // by a later clock reading, c could sleep through a probe that has come due since
		until := l.waitEnds(c, held)
		if until <= now {
			break
		}
		since = cmp.Or(since, now)
		switch {
		case held.line != heads: // only the first call in a line watches the breaker
			heads.Leave()
			if heads = nil; held.line.Join(c, until.Sub(now)) {
				heads = held.line
			}
		case held.nextProbe > now:
			c.Sleep(min(until, held.nextProbe).Sub(now), held.changed)
		default: // a probe is due already, but the circuit has no place for it
			c.Sleep(until.Sub(now), held.changed)
		}
		if c.Req.Context().Err() != nil {
			break
		}
	}
	return since, held
}

// waitsUntil returns until when MaxWait, or else its patience, lets c wait. It is zero if c has neither.
func (l *layers) waitsUntil(c *stack.Call) mono.Time {
	if l.cfg.MaxWait == 0 {
		return c.PatientUntil()
	}
	return c.Cutoff(c.Start.Add(l.cfg.MaxWait))
}

// waitEnds returns until when c waits after a denial. A wait under MaxWait that cannot end in time is not begun.
func (l *layers) waitEnds(c *stack.Call, held *hold) mono.Time {
	until := l.waitsUntil(c)
	if l.cfg.MaxWait > 0 && held.nextProbe > until && !held.probing {
		return held.waitUntil
	}
	return max(held.waitUntil, until)
}

func (d *denial) retryAfter() time.Duration {
	if d.nextProbe == mono.Never {
		return 0
	}
	return mono.Until(d.nextProbe)
}

// paceRefusals keeps back a refusal that no fallback has covered, for as long as [outage.delays] has asked.
func paceRefusals(next stack.Caller) stack.Caller {
	return func(c stack.Call) stack.Result {
		r := next(c)
		if r.NotBefore != 0 && r.Err != nil && !c.Sleep(mono.Until(r.NotBefore), nil) {
			return c.Stopped()
		}
		return r
	}
}
