package stack

import (
	"cmp"
	"net/http"
	"net/url"
	"reflect"

	"github.com/resilienthttp/resilienthttp/internal/conn"
	"github.com/resilienthttp/resilienthttp/internal/defaultbase"
	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/nethttp"
)

// This file looks through the transports of this module, at what lies below them.

// Conduit is embedded in a transport of this module that is no [Decorator], and
// that adds no credentials to the requests which it passes on.
type Conduit struct{ next http.RoundTripper }

// ConduitTo returns the Conduit of a transport around next.
func ConduitTo(next http.RoundTripper) Conduit { return Conduit{next} }

func (c *Conduit) underneath() http.RoundTripper   { return c.next }
func (d *Decorator) underneath() http.RoundTripper { return d.base }

// DefaultBase returns what a nil next stands for.
func DefaultBase(idle int) http.RoundTripper { return defaultbase.New(idle, belowDecorators) }

func belowDecorators(rt http.RoundTripper) http.RoundTripper {
	if t, ok := rt.(ours); ok {
		return belowDecorators(t.decorator().base)
	}
	return rt
}

// bottom returns the transport below all of ours. It also reports whether a user's type that embeds
// one of ours is on the way. That has all the same methods, but may have its own RoundTrip.
func bottom(rt http.RoundTripper) (_ http.RoundTripper, embedded bool) {
	switch t := rt.(type) {
	case *defaultbase.Follower:
		return t.Base(), false
	case interface{ underneath() http.RoundTripper }:
		below, embedded := bottom(t.underneath())
		return below, embedded || !isOurs(rt)
	}
	return rt, false
}

// isOurs reports whether the struct of rt has a Decorator or a Conduit as a field of its own.
func isOurs(rt http.RoundTripper) bool {
	for field := range reflect.Indirect(reflect.ValueOf(rt)).Type().Fields() {
		if field.Type == reflect.TypeFor[Decorator]() || field.Type == reflect.TypeFor[Conduit]() {
			return true
		}
	}
	return false
}

// ResolverOf returns our base if rt is that, or lies over it with only our own transports between. Otherwise it returns nil.
func ResolverOf(rt http.RoundTripper) dial.Resolver {
	rt, _ = bottom(rt)
	resolver, _ := rt.(dial.Resolver)
	return resolver
}

// Opaque reports whether rt may send a request on behalf of someone whom the
// request does not name, as a transport does that picks a token by context.
//
// Only an *http.Transport, our base and our own transports over those are known
// not to. A custom dialer or TLS certificate makes no difference: connections are
// pooled, so all callers share the identity that a connection has.
func Opaque(rt http.RoundTripper) bool {
	rt, embedded := bottom(rt)
	plain := settingsOf(rt)
	// A user's Proxy function sees the context, and can return a proxy with each caller's own password.
	return embedded || plain == nil || plain.Proxy != nil && !nethttp.IsOwnProxy(plain.Proxy)
}

// settingsOf returns the settings by which rt sends, or nil if it is neither net/http's transport nor our base.
func settingsOf(rt http.RoundTripper) *http.Transport {
	if base, ok := rt.(*conn.Base); ok {
		return base.Settings()
	}
	plain, _ := rt.(*http.Transport)
	return plain
}

// ProxyFor returns the proxy through which rt would send req, or nil. A transport
// that cannot be looked into is taken to go by the environment, as net/http's default does.
func ProxyFor(rt http.RoundTripper, req *http.Request) (proxy *url.URL) {
	rt, _ = bottom(rt)
	if plain := cmp.Or(settingsOf(rt), &http.Transport{Proxy: http.ProxyFromEnvironment}); plain.Proxy != nil {
		proxy, _ = plain.Proxy(req) // the request itself will meet any error
	}
	return proxy
}
