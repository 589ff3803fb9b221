// Package dial carries a call's wishes about its connection to the base
// transport, which all hosts share.
package dial

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"
)

// DefaultTimeout is how long an attempt that can be retried waits for a dial, unless its context sets a limit.
const DefaultTimeout = 3 * time.Second

// ErrSuperseded is the cause with which to cut an attempt that is not needed any more.
var ErrSuperseded = errors.New("resilienthttp: another attempt answered first")

type (
	timeoutKey   struct{}
	retriableKey struct{}
	pathKey      struct{}
)

// WithTimeout returns a context whose dials end after d. Zero means no limit.
func WithTimeout(ctx context.Context, d time.Duration) context.Context {
	return context.WithValue(ctx, timeoutKey{}, d)
}

// Timeout returns the limit that [WithTimeout] has set, if it has set one.
func Timeout(ctx context.Context) (limit time.Duration, set bool) {
	limit, set = ctx.Value(timeoutKey{}).(time.Duration)
	return limit, set
}

// Retriable is the context of an attempt that will be retried if it gets no connection. It is
// a type, and no value in a context, so that it can be part of an allocation that is made anyway.
type Retriable struct {
	context.Context
	ended atomic.Bool
}

// End says that the attempt is over, although its context may go on.
func (r *Retriable) End() { r.ended.Store(true) }

// Value implements context.Context.
func (r *Retriable) Value(key any) any {
	if key == (retriableKey{}) {
		return r
	}
	return r.Context.Value(key)
}

// IsRetriable reports whether ctx is or descends from a [Retriable] that has not ended.
func IsRetriable(ctx context.Context) bool {
	attempt, ok := ctx.Value(retriableKey{}).(*Retriable)
	return ok && !attempt.ended.Load() && attempt.Err() == nil
}

// Pin is one address of a host's name. The zero Pin leaves the choice to the base transport.
type Pin struct {
	Name string // a request for any other host ignores the Pin
	Addr string // with its port
	// Fallback is an address of the other IP family, for a network that cannot
	// reach Addr. If Addr is the only one, it is the name and port. It may be empty.
	Fallback string
}

// Resolver is a base transport that obeys pins.
type Resolver interface {
	// Pins looks up the host of req. It returns none if that is an IP
	// address, or if a proxy or a user's dialer decides where connections go.
	Pins(req *http.Request) ([]Pin, error)
}

// Path says which of a host's connections a request wants.
type Path struct {
	Pin    Pin
	Fresh  bool          // not the HTTP/2 connection in use, which may have died in silence
	MaxAge time.Duration // none that is older; zero sets no limit
}

// PathOf returns the Path that ctx carries, or the zero Path.
func PathOf(ctx context.Context) Path {
	p, _ := ctx.Value(pathKey{}).(Path)
	return p
}

// WithFresh returns a context whose request takes the host off its HTTP/2 connection, unless that is new.
func WithFresh(ctx context.Context) context.Context {
	path := PathOf(ctx)
	path.Fresh = true
	return context.WithValue(ctx, pathKey{}, path)
}

// WithPin returns a context whose request goes to one address.
func WithPin(ctx context.Context, pin Pin) context.Context {
	path := PathOf(ctx)
	path.Pin = pin
	return context.WithValue(ctx, pathKey{}, path)
}

// WithMaxAge returns a context whose request takes no connection that is older than age.
func WithMaxAge(ctx context.Context, age time.Duration) context.Context {
	path := PathOf(ctx)
	path.MaxAge = age
	return context.WithValue(ctx, pathKey{}, path)
}
