package stack

import (
	"cmp"
	"context"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/transport"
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

// Sleep waits for d, or until wake is closed. It reports false if c's context ended first.
func (c *Call) Sleep(d time.Duration, wake <-chan struct{}) bool {
	ctx := c.Req.Context()
	// In a synctest bubble a timer that is already due runs on the goroutine that
	// waits for it, and two of those at once can crash the race detector.
	if d <= 0 {
		return ctx.Err() == nil
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
		return false
	}
	return true
}

// Stopped returns the result of a call whose context has ended or whose deadline has passed.
func (c *Call) Stopped() Result {
	ctx := c.Req.Context()
	switch cause := context.Cause(ctx); {
	case Canceled(ctx):
		return Result{Err: cause, Class: transport.Abandoned}
	case cause != nil:
		return Result{Err: cause}
	case c.Total > 0:
		return Result{Err: c.Service.Timeout(c.Req, "Timeout.Total", c.Total)}
	}
	return Result{Err: context.DeadlineExceeded} // the context's timer is about to fire
}

// GiveUp returns the result of a call that has waited in vain: why it was stopped,
// if it was, and otherwise a refusal.
func (c *Call) GiveUp(cause error, why transport.Reason, rule transport.Rule, retryAfter time.Duration) Result {
	if c.Req.Context().Err() != nil || mono.Now() >= c.Deadline {
		return c.Stopped()
	}
	return c.Refuse(cause, why, rule, retryAfter)
}

// Refuse notes a local refusal, and returns its result.
func (c *Call) Refuse(cause error, why transport.Reason, rule transport.Rule, retryAfter time.Duration) Result {
	retryAfter = max(retryAfter, 0)
	c.Note(transport.Event{Kind: transport.KindRefusal, Reason: why, Rule: rule, Duration: retryAfter})
	return Result{Err: &transport.RejectedError{Host: c.Service.NameFor(c.Req), RetryAfter: retryAfter, Err: cause, Rule: rule}}
}
