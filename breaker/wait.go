package breaker

import (
	"cmp"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/internal/timelimit"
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

// ruling turns a denial into what the call does about it. Now is from before the circuit decided.
func (l *layers) ruling(d *denial, waitsUntil, now mono.Time) stack.Ruling {
	r := stack.Ruling{Cause: ErrOpen, Until: max(d.waitUntil, waitsUntil)}
	if d.nextProbe != mono.Never {
		r.RetryAfter = mono.Until(d.nextProbe)
	}
	if d.nextProbe > now { // otherwise a probe is due already, but the circuit has no place for it
		r.Again = d.nextProbe
	}
	if waitsUntil != 0 { // otherwise c waits for a moment at most
		r.Line = d.line
	}
	if cannotEndInTime := d.nextProbe > waitsUntil && !d.probing; l.cfg.MaxWait > 0 && cannotEndInTime {
		r.Until = d.waitUntil
	}
	return r
}

// waitsUntil returns until when MaxWait, or else its patience, lets c wait. It is zero if c has neither.
func (l *layers) waitsUntil(c *stack.Call) mono.Time {
	if l.cfg.MaxWait == 0 {
		return c.PatientUntil()
	}
	return c.Cutoff(c.Start.Add(l.cfg.MaxWait))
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
