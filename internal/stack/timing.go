package stack

import (
	"cmp"
	"math/rand/v2"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
)

// Due returns the time by which c's waits are planned. That is its deadline, except for a
// request that several calls share. Such a request has no deadline, since it runs until
// the last of them has left, and so it goes by that of the call which began it.
func (c *Call) Due() mono.Time { return cmp.Or(c.LeaderDue, c.Deadline) }

// Allowed returns the time that c has for an answer, which leaves out what its patience has added.
func (c *Call) Allowed() time.Duration { return cmp.Or(c.Automatic, c.Due().Sub(c.Start)) }

// PatientUntil returns when the patience of c ends, or zero if it has none.
func (c *Call) PatientUntil() mono.Time {
	if c.Patience == 0 {
		return 0
	}
	return min(c.Cutoff(c.Start.Add(c.Patience)), c.LastMoment())
}

// PatienceLeft returns how much longer c would rather wait than fail, or 0.
func (c *Call) PatienceLeft() time.Duration {
	if c.Patience == 0 {
		return 0
	}
	return max(mono.Until(c.PatientUntil()), 0)
}

// Cutoff returns when c should stop waiting for a turn: at limit, or sooner if that
// would leave too little time for the usual answer of its kind. Under overload, a
// queue that ignored this would send nothing but calls that are about to time out.
//
// If the usual answer takes longer than c has in all, its caller expects a quicker
// one than the record does, and c may wait for half its time.
//
// The retry of a shared request is not held to [Call.Due]. If it were refused, every
// call would get the failure before it, however much time that call has left.
func (c *Call) Cutoff(limit mono.Time) mono.Time {
	due, needs := c.Due(), c.Latency().Usual*5/4
	if c.custody.requestSent {
		due = c.Deadline
	}
	if has := due.Sub(c.Start); needs >= has {
		needs = has / 2
	}
	return min(limit, due.Add(-needs))
}

// LastMoment returns the end of the longest wait after which c can still be
// refused, with the reason, before its deadline turns that into a timeout.
func (c *Call) LastMoment() mono.Time { return c.Due().Add(-c.Allowed() / 20) }

// ProbeSchedule says how often to try something that has stopped working. The interval grows with
// the outage, so that a short outage ends promptly and a long outage is hardly probed.
type ProbeSchedule struct {
	// Divisor is how many times longer than the interval the outage has lasted. With 1, each interval doubles the last.
	Divisor         int
	Soonest, Latest time.Duration
}

// Interval returns the time until the next probe of an outage that has lasted so long.
// Up to a quarter is taken off at random, which keeps a fleet from probing in step.
func (s ProbeSchedule) Interval(down time.Duration) time.Duration {
	interval := min(down/time.Duration(s.Divisor), s.Latest)
	return max(interval-rand.N(max(interval/4, 1)), s.Soonest)
}
