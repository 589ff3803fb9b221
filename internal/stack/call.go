package stack

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/delivery"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Call is the record of one call. It travels as an argument, so no other call can
// inherit it. It is reused afterwards: a layer must not touch it once it has returned.
type Call struct {
	host   *Host
	req    *http.Request  // the caller's own
	latest *http.Response // to close after a panic

	Options *Options
	Start   mono.Time
	// Deadline is when the response headers must have come. Total is the limit
	// behind it, or 0 if it is the caller's own deadline.
	Deadline mono.Time
	Total    time.Duration

	// Sends counts the attempts given to the base transport, and Unsent those
	// of them that provably never left.
	Sends, Unsent int
	Attempt       Attempt
	// Outcome is set by a layer that answers in the host's place.
	Outcome transport.Outcome
}

// Attempt is the attempt under way, or the latest one.
type Attempt struct {
	// Replaces is the previous attempt's body. It is closed as this one is sent.
	Replaces io.Closer
	// Claim, if another attempt could follow, secures it or reports that it
	// cannot. Claimed records that it did.
	Claim   func() bool
	Claimed bool
	// Traced says that its delivery is followed on these Terms, which gives a Report.
	Traced bool
	Terms  delivery.Terms
	delivery.Report

	Class  transport.Class
	Body   body.Kind // of its response; Untouchable if there is none
	began  mono.Time
	Ended  mono.Time     // zero unless it was sent
	Took   time.Duration // from the end of its upload
	Upload *body.Upload  // nil unless tracked
	scope  *Scope
}

// spareCalls holds zeroed records, so it carries nothing from one call or client to another.
var spareCalls = sync.Pool{New: func() any { return new(Call) }}

func newCall(h *Host, req *http.Request) *Call {
	c, ctx := spareCalls.Get().(*Call), req.Context()
	c.host, c.req, c.Options, c.Start = h, req, OptionsFrom(ctx), mono.Now()
	c.Deadline = deadlineOf(ctx, c.Start)
	return c
}

func (c *Call) recycle() {
	*c = Call{}
	spareCalls.Put(c)
}

func deadlineOf(ctx context.Context, now mono.Time) mono.Time {
	if deadline, ok := ctx.Deadline(); ok {
		return now.Add(max(time.Until(deadline), 0))
	}
	return mono.Never
}

// LastStart returns the last moment at which a call that has been waiting is
// worth sending to a host of that latency. Under overload, a queue that ignored
// this would send nothing but calls that are about to time out.
func (c *Call) LastStart(latency time.Duration) mono.Time { return c.Deadline.Add(-latency * 5 / 4) }

// Extend moves the deadline back by d, but not past the caller's own.
func (c *Call) Extend(d time.Duration) {
	c.Deadline = c.Deadline.Add(d)
	if own := deadlineOf(c.req.Context(), mono.Now()); own <= c.Deadline {
		c.Deadline, c.Total = own, 0
	}
}

// Begin returns when the attempt began, which is now if nobody has asked before.
func (a *Attempt) Begin() mono.Time {
	if a.began == 0 {
		a.began = mono.Now()
	}
	return a.began
}

// Fork returns the record for an attempt that runs beside c's own.
func (c *Call) Fork() *Call {
	return &Call{host: c.host, req: c.req, Options: c.Options, Start: c.Start, Deadline: c.Deadline, Total: c.Total}
}

// Adopt makes the attempt of a fork, and its response, the latest of c.
func (c *Call) Adopt(fork *Call) { c.Attempt, c.latest = fork.Attempt, fork.latest }

// Abort closes the latest response, which a panic has left with no owner.
func (c *Call) Abort() { body.Discard(c.latest) }

// MayHaveArrived reports whether the host may have received the request.
func (c *Call) MayHaveArrived() bool { return c.Sends > c.Unsent }

// Refuse reports a local refusal and returns its error.
func (c *Call) Refuse(cause error, why transport.Reason, retryAfter time.Duration) error {
	retryAfter = max(retryAfter, 0)
	c.Attempt.Class = transport.Inconclusive
	c.host.Emit(c.req, transport.Event{Kind: transport.KindRefusal, Reason: why, Duration: retryAfter})
	return &transport.RejectedError{Host: c.host.NameFor(c.req), RetryAfter: retryAfter, Err: cause}
}

// Err returns why the call cannot go on, and classes it so. It returns nil
// while ctx is live and there is time left.
func (c *Call) Err(ctx context.Context) error {
	err := context.Cause(ctx)
	switch {
	case err == nil && mono.Now() < c.Deadline:
		return nil
	case err == nil && c.Total > 0:
		err = c.host.Timeout(c.req, "Timeout.Total", c.Total)
	case err == nil:
		err = context.DeadlineExceeded // the context's timer is about to fire
	}
	c.Attempt.Class = transport.Inconclusive
	if Canceled(ctx) {
		c.Attempt.Class = transport.Abandoned
	}
	return err
}

// Sleep waits for d, or until wake is closed. If ctx ends first, it returns c.Err.
func (c *Call) Sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) error {
	// In a synctest bubble a timer that is already due runs on the goroutine that
	// waits for it, and two of those at once can crash the race detector.
	if d <= 0 && ctx.Err() == nil {
		return nil
	}
	timer := time.NewTimer(max(d, 1))
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
		return c.Err(ctx)
	}
	return nil
}

// Expired reports whether the deadline of ctx has passed. It asks the clock too,
// because http.Client.Timeout can cut a request just before its context ends.
func Expired(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return errors.Is(ctx.Err(), context.DeadlineExceeded) || ok && time.Until(deadline) <= 0
}

// Canceled reports whether ctx has ended for any reason but its deadline.
func Canceled(ctx context.Context) bool { return ctx.Err() != nil && !Expired(ctx) }
