// Package dial carries a call's wishes about its connection to the base
// transport, which all hosts share.
package dial

import (
	"context"
	"errors"
	"net/http"
	"time"
)

// DefaultTimeout applies to a context that carries none.
const DefaultTimeout = 3 * time.Second

// ErrSuperseded is the cause with which to cut an attempt that is not needed any more.
var ErrSuperseded = errors.New("resilienthttp: another attempt answered first")

type (
	timeoutKey struct{}
	pathKey    struct{}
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

// Pin is one address of a host's name. The zero Pin leaves the choice to the base transport.
type Pin struct {
	Name string // a request for any other host ignores the Pin
	Addr string // with its port
	// Fallback is an address of the other IP family, for a network that cannot
	// reach Addr. It may be empty.
	Fallback string
}

// Resolver is a base transport that obeys pins.
type Resolver interface {
	// Pins looks up the host of req. It returns none if the name has a single
	// address, or if a proxy or a user's dialer decides where connections go.
	Pins(req *http.Request) ([]Pin, error)
}

// Path says which of a host's connections a request wants.
type Path struct {
	Pin   Pin
	Spare bool // not the usual ones, which may have died in silence
}

// PathOf returns the Path that ctx carries, or the zero Path.
func PathOf(ctx context.Context) Path {
	p, _ := ctx.Value(pathKey{}).(Path)
	return p
}

// WithSpare returns a context whose request avoids the host's usual connections.
func WithSpare(ctx context.Context) context.Context {
	return context.WithValue(ctx, pathKey{}, Path{PathOf(ctx).Pin, true})
}

// WithPin returns a context whose request goes to one address.
func WithPin(ctx context.Context, pin Pin) context.Context {
	return context.WithValue(ctx, pathKey{}, Path{pin, PathOf(ctx).Spare})
}
