package resilienthttp

import (
	"context"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/degrade"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// SafeToRepeat returns a copy of req that may be retried and hedged whatever its
// method, and that outdates no stale answers. Use it for a POST that only reads.
//
// The mark covers this method and URL alone. It does not pass to another request
// that shares the context, such as the payment that follows.
func SafeToRepeat(req *http.Request) *http.Request {
	return req.WithContext(stack.WithOptions(req.Context(), func(o *stack.Options) { o.MarkSafe(req) }))
}

// WithTotalTimeout returns a context whose calls use d as Timeout.Total. A d
// that is not positive leaves the policy in force.
func WithTotalTimeout(ctx context.Context, d time.Duration) context.Context {
	return stack.WithOptions(ctx, func(o *stack.Options) { o.Total = max(d, 0) })
}

// WithAttemptTimeout returns a context whose calls use d as Timeout.Attempt. A d
// that is not positive leaves the policy in force.
func WithAttemptTimeout(ctx context.Context, d time.Duration) context.Context {
	return stack.WithOptions(ctx, func(o *stack.Options) { o.Attempt = max(d, 0) })
}

// WithBodyIdleTimeout returns a context whose calls use d as Timeout.BodyIdle. A
// d that is not positive leaves the policy in force.
func WithBodyIdleTimeout(ctx context.Context, d time.Duration) context.Context {
	return stack.WithOptions(ctx, func(o *stack.Options) { o.BodyIdle = max(d, 0) })
}

// WithMaxAttempts returns a context whose calls use n as Retry.MaxAttempts. An n
// of 1 or less means one attempt, with no hedge.
func WithMaxAttempts(ctx context.Context, n int) context.Context {
	return stack.WithOptions(ctx, func(o *stack.Options) { o.MaxAttempts = max(n, 1) })
}

// WithPatience returns a context whose calls use d as [Policy.Patience]. A d that
// is not positive makes them fail fast, whatever the policy says.
func WithPatience(ctx context.Context, d time.Duration) context.Context {
	return stack.WithOptions(ctx, func(o *stack.Options) { o.Patience = new(max(d, 0)) })
}

// WithoutFallback returns a context whose calls get neither a stale answer nor
// that of Fallback.Respond.
func WithoutFallback(ctx context.Context) context.Context {
	return stack.WithOptions(ctx, func(o *stack.Options) { o.NoFallback = true })
}

// WithPriority returns a context whose calls are shed as p, whatever their host's Priority.
func WithPriority(ctx context.Context, p degrade.Priority) context.Context {
	return stack.WithOptions(ctx, func(o *stack.Options) { o.Priority = &p })
}

type attemptKey struct{}

// AttemptNumber returns which attempt of its call a request is, counting from 1.
// Give it the context of a request that a [Policy.WrapAttempt] transport has
// received. For any other context it returns 0.
func AttemptNumber(ctx context.Context) int {
	n, _ := ctx.Value(attemptKey{}).(int)
	return n
}

// numberAttempts returns the layer behind AttemptNumber, or nil if p has no wrapper to ask.
func numberAttempts(p *Policy) stack.AttemptLayer {
	if p.WrapAttempt == nil {
		return nil
	}
	return func(next stack.Sender) stack.Sender {
		return func(a stack.Attempt) stack.Result {
			a.Req = a.Req.WithContext(context.WithValue(a.Req.Context(), attemptKey{}, a.Number))
			return next(a)
		}
	}
}
