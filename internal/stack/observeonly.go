package stack

import (
	"errors"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/transport"
)

// In a chain that only observes, the layers decide as usual, but none waits, cuts or resends. The
// result that comes up through them is the one that the policy would have given: a refusal, say, or a
// timeout that the host's answer has outlasted. sendAnyway then puts the host's own result in its place.

// sendAnyway returns the layer that gives every call the host's own result. It sends through plain
// a call that the layers below have turned away.
func sendAnyway(plain Caller) CallLayer {
	return func(next Caller) Caller {
		return func(c Call) (r Result) {
			would := next(c)
			switch {
			case would.Instead != nil:
				r = *would.Instead
			case c.custody.requestSent:
				r = would
			default:
				r = plain(c)
			}
			r.Instead, r.Substitute = &would, Withheld
			return r
		}
	}
}

// errWouldWait ends the prediction for a call that would have waited for an unknown time.
var errWouldWait = errors.New("resilienthttp: the call would have waited")

// foresee returns what would have come of a call that a layer has not let pass.
// A call that would wait only for a moment, outside any line, is likely to be refused after that.
func (c *Call) foresee(why transport.Reason, r Ruling) *Result {
	if r.Line == nil || r.Until <= mono.Now() {
		return new(c.Refuse(r.Cause, why, r.Rule, r.RetryAfter))
	}
	c.WouldWait(why, r.Rule, 0)
	return &Result{Err: errWouldWait, Class: transport.Abandoned}
}

// WouldWait notes a wait that c has been spared. Its length is 0 if that is unknown.
func (c *Call) WouldWait(what transport.Reason, why transport.Rule, length time.Duration) {
	c.Note(transport.Event{Kind: transport.KindWouldWait, Reason: what, Rule: why, Duration: length})
}
