package transport

import (
	"context"
	"fmt"
	"time"
)

// RejectedError is a local refusal: the call was turned away before it was sent.
type RejectedError struct {
	// Host is the host's name, with its port unless that is 80 or 443.
	Host string
	// RetryAfter is how long to wait before trying again, or 0 if that is unknown.
	RetryAfter time.Duration
	// Err says who refused: breaker.ErrOpen, limiter.ErrLimited,
	// bulkhead.ErrFull or degrade.ErrShed.
	Err error
	// Rule says why.
	Rule Rule
}

func (e *RejectedError) Error() string {
	msg := fmt.Sprintf("resilienthttp: call to %q refused: %v", e.Host, e.Err)
	if e.Rule.Name != "" {
		msg += fmt.Sprintf(" (%v)", e.Rule)
	}
	if e.RetryAfter > 0 {
		msg += fmt.Sprintf("; try again in %v", max(e.RetryAfter.Round(time.Millisecond), time.Millisecond))
	}
	return msg
}

// Unwrap returns e.Err.
func (e *RejectedError) Unwrap() error { return e.Err }

// TimeoutError says that one of the policy's time limits cut a call. It is a
// [net.Error] and matches [context.DeadlineExceeded].
type TimeoutError struct {
	// Host is the host that took too long.
	Host string
	// Field is the policy field to raise, such as "Timeout.Total".
	Field string
	// Limit is the value that was in force.
	Limit time.Duration
}

func (e *TimeoutError) Error() string {
	return fmt.Sprintf("resilienthttp: call to %q timed out after %v; raise %s to wait longer", e.Host, e.Limit, e.Field)
}

// Timeout returns true.
func (*TimeoutError) Timeout() bool { return true }

// Temporary returns true.
func (*TimeoutError) Temporary() bool { return true }

// Unwrap returns [context.DeadlineExceeded].
func (*TimeoutError) Unwrap() error { return context.DeadlineExceeded }
