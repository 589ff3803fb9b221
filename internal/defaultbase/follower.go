// Package defaultbase is what a nil next stands for: a base transport with the
// settings of http.DefaultTransport, or whatever has replaced that.
package defaultbase

import (
	"context"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/delivery"
)

// Follower sends through our base while http.DefaultTransport is the transport
// that the base was cloned from. Once that is replaced, as by a test's mock, it
// sends through the replacement, as a plain client would.
type Follower struct {
	delivery.Safe
	from   *http.Transport
	unwrap func(http.RoundTripper) http.RoundTripper
	shared func() *sharedBase
	// above is a replacement that has led back to us. It is a wrapper that callers
	// reach us through, and should not see their requests a second time.
	//
	// It is kept as a reflect.Value, which == compares by address. On the transport itself,
	// == would panic if that is a function, and two closures can share their code pointer.
	above atomic.Value
}

// New returns a [Follower], or http.DefaultTransport if that has been replaced already. So that
// our stacks never nest by accident, each replacement is given to unwrap, which looks past our decorators.
func New(idle int, unwrap func(http.RoundTripper) http.RoundTripper) http.RoundTripper {
	from, ok := http.DefaultTransport.(*http.Transport)
	if !ok {
		return unwrap(http.DefaultTransport)
	}
	return &Follower{from: from, unwrap: unwrap, shared: sync.OnceValue(func() *sharedBase { return baseFor(from, idle) })}
}

// Base returns our base, which it makes when first asked. So a client in a package-level
// variable still gets the proxy or the TLS roots that main sets on http.DefaultTransport.
func (f *Follower) Base() http.RoundTripper { return f.shared().base }

// detourKey marks a request that a Follower has given to a replacement. Its value is that Follower.
type detourKey struct{}

// RoundTrip sends req through our base, or through the replacement.
func (f *Follower) RoundTrip(req *http.Request) (*http.Response, error) {
	replacement := f.replacement()
	if replacement == nil || CameBack(f, req) {
		return f.Base().RoundTrip(req)
	}
	sent := req.WithContext(context.WithValue(req.Context(), detourKey{}, f))
	resp, err := replacement.RoundTrip(sent)
	if resp != nil && resp.Request == sent {
		resp.Request = req
	}
	return resp, err
}

// CloseIdleConnections closes those of our base.
func (f *Follower) CloseIdleConnections() { (&http.Client{Transport: f.Base()}).CloseIdleConnections() }

// replacement returns the transport to use in place of our base, or nil.
func (f *Follower) replacement() http.RoundTripper {
	if http.DefaultTransport == f.from {
		return nil
	}
	rt := f.unwrap(http.DefaultTransport)
	if _, ours := rt.(*Follower); ours || rt == f.from || f.above.Load() == any(reflect.ValueOf(rt)) {
		return nil
	}
	return rt
}

// Replaced reports whether base stands for an http.DefaultTransport that has been replaced since.
func Replaced(base http.RoundTripper) bool {
	f, ok := base.(*Follower)
	return ok && f.replacement() != nil
}

// CameBack reports whether req has been through our layers already, and has returned
// to base by way of a replaced http.DefaultTransport.
func CameBack(base http.RoundTripper, req *http.Request) bool {
	if !Replaced(base) {
		return false
	}
	sender, ok := req.Context().Value(detourKey{}).(*Follower)
	if ok {
		sender.above.Store(reflect.ValueOf(sender.unwrap(http.DefaultTransport)))
	}
	return ok
}
