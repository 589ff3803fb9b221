// Package dial carries a host's connect timeout to the base transport, which
// all hosts share.
package dial

import (
	"context"
	"time"
)

// DefaultTimeout applies to a context that carries none.
const DefaultTimeout = 3 * time.Second

type key struct{}

// WithTimeout returns a context whose dials end after d. Zero means no limit.
func WithTimeout(ctx context.Context, d time.Duration) context.Context {
	return context.WithValue(ctx, key{}, d)
}

// Timeout returns the limit for a dial made with ctx.
func Timeout(ctx context.Context) time.Duration {
	if d, ok := ctx.Value(key{}).(time.Duration); ok {
		return d
	}
	return DefaultTimeout
}
