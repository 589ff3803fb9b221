// Package dial carries a call's wishes about its connection to the base
// transport, which all hosts share.
package dial

import (
	"context"
	"time"
)

// DefaultTimeout applies to a context that carries none.
const DefaultTimeout = 3 * time.Second

type (
	timeoutKey struct{}
	spareKey   struct{}
)

// WithTimeout returns a context whose dials end after d. Zero means no limit.
func WithTimeout(ctx context.Context, d time.Duration) context.Context {
	return context.WithValue(ctx, timeoutKey{}, d)
}

// Timeout returns the limit for a dial made with ctx.
func Timeout(ctx context.Context) time.Duration {
	if d, ok := ctx.Value(timeoutKey{}).(time.Duration); ok {
		return d
	}
	return DefaultTimeout
}

// WithSpare returns a context whose request avoids the host's usual connections.
func WithSpare(ctx context.Context) context.Context { return context.WithValue(ctx, spareKey{}, true) }

// WantsSpare reports whether ctx comes from WithSpare.
func WantsSpare(ctx context.Context) bool { return ctx.Value(spareKey{}) != nil }
