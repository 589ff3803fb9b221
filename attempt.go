package resilienthttp

import (
	"context"

	"github.com/resilienthttp/resilienthttp/internal/stack"
)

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
