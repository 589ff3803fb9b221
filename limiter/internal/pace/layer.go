package pace

import (
	"context"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Layers makes s adopt limits, and returns the layers that keep calls and attempts within them.
func Layers(host *stack.Host, limits Limits, maxWait time.Duration, s *State) (calls, attempts stack.Layer) {
	s.calls.set(limits)
	s.attempts.set(limits)
	return layer(host, s.calls.queue, maxWait), layer(host, s.attempts.queue, maxWait)
}

func layer(host *stack.Host, q *Queue, maxWait time.Duration) stack.Layer {
	return func(c *stack.Call, req *http.Request, next stack.Handler) (*http.Response, error) {
		call := NewCall(host, c)
		delay, err := q.Await(call, req, maxWait, nil)
		if err != nil {
			return nil, err
		}
		q.Report(call, req, delay)
		return next(c, req)
	}
}

// Call is all that the limiter needs of the call under way and of its host. The
// attempts of a call have equal Calls, except that each hedge has its own.
type Call struct {
	host *stack.Host
	call *stack.Call
}

// NewCall returns the Call for c, which is a call to host.
func NewCall(host *stack.Host, c *stack.Call) Call { return Call{host, c} }

// Deadline returns when the response headers must have come.
func (c Call) Deadline() mono.Time { return c.call.Deadline }

// HostName returns the name of req's host.
func (c Call) HostName(req *http.Request) string { return c.host.NameFor(req) }

// Emit tells the observer of e. No lock may be held.
func (c Call) Emit(req *http.Request, e transport.Event) { c.host.Emit(req, e) }

// Refuse tells the observer of a refusal, and returns the error for the caller.
func (c Call) Refuse(cause error, why transport.Reason, retryAfter time.Duration) error {
	return c.call.Refuse(cause, why, retryAfter)
}

// Skip returns err for an attempt that was not sent and that the caller will not
// hear of. The observer is not told, and the host is not blamed.
func (c Call) Skip(err error) error {
	c.call.Attempt.Class = transport.Inconclusive
	return err
}

// lastStart returns the last moment at which sending leaves time for an answer.
func (c Call) lastStart() mono.Time { return c.call.LastStart(c.host.Latency.Get()) }

// err returns why the call cannot go on, or nil while ctx is live and there is time left.
func (c Call) err(ctx context.Context) error { return c.call.Err(ctx) }
