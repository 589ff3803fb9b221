package stack

import (
	"context"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/delivery"
	"github.com/resilienthttp/resilienthttp/internal/dial"
)

// DefaultBase returns what a nil next stands for.
func DefaultBase(idle int) http.RoundTripper {
	plain, ok := http.DefaultTransport.(*http.Transport)
	if !ok {
		return belowOurs(http.DefaultTransport)
	}
	return &follower{from: plain, idle: idle}
}

// belowOurs looks past our own decorators, so that stacks never nest by accident.
func belowOurs(rt http.RoundTripper) http.RoundTripper {
	for t, ok := rt.(ours); ok; t, ok = rt.(ours) {
		rt = t.decorator().base
	}
	return rt
}

// follower sends through our base while http.DefaultTransport is the transport
// that the base was cloned from. Once that is replaced, as by a test's mock, it
// sends through the replacement, as a plain client would.
type follower struct {
	Conduit
	delivery.Safe
	from   *http.Transport
	idle   int
	cloned sync.Once
	base   *sharedBase // kept, so that other clients can find it
	// above is a replacement that has led back to us. It is a wrapper that callers
	// reach us through, and should not see their requests a second time.
	//
	// It is kept as a reflect.Value, which == compares by address. On the transport itself,
	// == would panic if that is a function, and two closures can share their code pointer.
	above atomic.Value
}

// detourKey marks a request that a follower has given to a replacement. Its value is that follower.
type detourKey struct{}

func (f *follower) RoundTrip(req *http.Request) (*http.Response, error) {
	replacement := f.replacement()
	if replacement == nil || CameBack(f, req) {
		return f.underneath().RoundTrip(req)
	}
	sent := req.WithContext(context.WithValue(req.Context(), detourKey{}, f))
	resp, err := replacement.RoundTrip(sent)
	if resp != nil && resp.Request == sent {
		resp.Request = req
	}
	return resp, err
}

// underneath returns our base, which it makes when first asked. So a client in a package-level
// variable still gets the proxy or the TLS roots that main sets on http.DefaultTransport.
func (f *follower) underneath() http.RoundTripper {
	f.cloned.Do(func() { f.base = baseFor(f.from, f.idle); f.next = f.base.RoundTripper })
	return f.next
}

func (f *follower) CloseIdleConnections() {
	(&http.Client{Transport: f.underneath()}).CloseIdleConnections()
}

// replacement returns the transport to use in place of our base, or nil.
func (f *follower) replacement() http.RoundTripper {
	if http.DefaultTransport == f.from {
		return nil
	}
	rt := belowOurs(http.DefaultTransport)
	if _, ours := rt.(*follower); ours || rt == f.from || f.above.Load() == any(reflect.ValueOf(rt)) {
		return nil
	}
	return rt
}

// Replaced reports whether base stands for an http.DefaultTransport that has been replaced since.
func Replaced(base http.RoundTripper) bool {
	f, ok := base.(*follower)
	return ok && f.replacement() != nil
}

// CameBack reports whether req has been through our layers already, and has returned
// to base by way of a replaced http.DefaultTransport.
func CameBack(base http.RoundTripper, req *http.Request) bool {
	if !Replaced(base) {
		return false
	}
	sender, ok := req.Context().Value(detourKey{}).(*follower)
	if ok {
		sender.above.Store(reflect.ValueOf(belowOurs(http.DefaultTransport)))
	}
	return ok
}

// ResolverOf returns our base if rt is that, or lies over it with only our own transports between. Otherwise it returns nil.
func ResolverOf(rt http.RoundTripper) dial.Resolver {
	if t, ok := rt.(interface{ underneath() http.RoundTripper }); ok {
		return ResolverOf(t.underneath())
	}
	resolver, _ := rt.(dial.Resolver)
	return resolver
}
