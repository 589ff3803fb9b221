package stack

import (
	"cmp"
	"context"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Ruling is a layer's answer to a call that asks to pass: pass, wait or refuse. The zero Ruling lets it pass.
type Ruling struct {
	// Cause is nil if the call may pass. Otherwise these three describe its refusal, should it come to that.
	Cause      error
	Rule       transport.Rule
	RetryAfter time.Duration

	// Until is how long the call may wait. If that has passed, the call is refused.
	Until mono.Time
	// A waiting call asks again at Until, at Again if that is set, and when it receives from News.
	Again mono.Time
	News  <-chan struct{}
	// Line, if set, is where the call first waits for its turn to ask again.
	Line Line
}

// Await asks a layer whether c may pass, again and again while the layer has it wait. It notes the wait
// and any refusal under the given reason. It returns nil once c may pass, and otherwise the result of c.
//
// An observer may panic, so whatever a layer grants in ask needs a release that has been deferred already.
func (c *Call) Await(why transport.Reason, ask func(again bool) Ruling) (refusal *Result) {
	r := ask(false)
	if r.Cause == nil {
		return nil
	}
	if c.route.observeOnly {
		return c.foresee(why, r)
	}
	if r = c.waitAfter(r, why, ask); r.Cause == nil {
		return nil
	}
	return new(c.GiveUp(r.Cause, why, r.Rule, r.RetryAfter))
}

// Wait is [Call.Await] for a layer that has no refusal to give. It returns the last ruling.
func (c *Call) Wait(why transport.Reason, ask func(again bool) Ruling) Ruling {
	return c.waitAfter(ask(false), why, ask)
}

// waitAfter waits for as long as r, and the rulings after it, tell c to.
func (c *Call) waitAfter(r Ruling, why transport.Reason, ask func(again bool) Ruling) Ruling {
	if r.Cause == nil || r.Until <= mono.Now() {
		return r
	}
	defer c.Waited(mono.Now(), why, r.Rule)
	var heads Line // the line in which c is first, or nil
	defer func() { heads.leave() }()
	for ; r.Cause != nil && mono.Now() < r.Until; r = ask(true) {
		if r.Line == heads {
			c.Sleep(mono.Until(min(r.Until, cmp.Or(r.Again, mono.Never))), r.News)
		} else {
			heads.leave()
			heads = r.Line.join(c, r.Until)
		}
		if c.Req.Context().Err() != nil {
			break
		}
	}
	return r
}

// Line is a queue of calls that wait for the same thing. Only the call at its head
// watches for that thing, so each of the others sleeps until its own turn comes.
type Line chan struct{}

// NewLine returns an empty Line.
func NewLine() Line { return make(Line, 1) }

// join waits until c is at the head of the line, and returns l. It returns nil if the time or the context of c ends first.
func (l Line) join(c *Call, until mono.Time) Line {
	if l == nil {
		return nil
	}
	timer := time.NewTimer(max(mono.Until(until), 1))
	defer timer.Stop()
	select {
	case l <- struct{}{}:
		return l
	case <-timer.C:
	case <-c.Req.Context().Done():
	}
	return nil
}

// leave gives the head of the line to the next call. It does nothing on a nil Line.
func (l Line) leave() {
	if l != nil {
		<-l
	}
}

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
	kind := transport.KindRefusal
	if c.route.observeOnly {
		kind = transport.KindWouldRefuse
	}
	c.Note(transport.Event{Kind: kind, Reason: why, Rule: rule, Duration: retryAfter})
	return Result{Err: &transport.RejectedError{Host: c.Service.NameFor(c.Req), RetryAfter: retryAfter, Err: cause, Rule: rule}}
}

// Waited notes a wait that began at the given time, or does nothing if that is zero.
func (c *Call) Waited(since mono.Time, what transport.Reason, why transport.Rule) {
	if waited := mono.Now().Sub(since); since != 0 && waited > 0 {
		c.Note(transport.Event{Kind: transport.KindWait, Reason: what, Rule: why, Duration: waited})
	}
}
