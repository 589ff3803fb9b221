package stack

import (
	"net/http"
	"reflect"

	"github.com/resilienthttp/resilienthttp/internal/conn"
	"github.com/resilienthttp/resilienthttp/internal/nethttp"
)

// Conduit is embedded in a transport of this module that is no [Decorator], and
// that adds no credentials to the requests which it passes on.
type Conduit struct{ next http.RoundTripper }

// ConduitTo returns the Conduit of a transport around next.
func ConduitTo(next http.RoundTripper) Conduit { return Conduit{next} }

func (c *Conduit) underneath() http.RoundTripper   { return c.next }
func (d *Decorator) underneath() http.RoundTripper { return d.base }

// Opaque reports whether rt may send a request on behalf of someone whom the
// request does not name, as a transport does that picks a token by context.
//
// Only an *http.Transport, our base and our own transports over those are known
// not to. A custom dialer or TLS certificate makes no difference: connections are
// pooled, so all callers share the identity that a connection has.
func Opaque(rt http.RoundTripper) bool {
	switch t := rt.(type) {
	case *http.Transport:
		// A user's Proxy function sees the context, and can return a proxy with each caller's own password.
		return t == nil || t.Proxy != nil && !nethttp.IsOwnProxy(t.Proxy)
	case *conn.Base:
		return Opaque(t.Settings())
	case interface{ underneath() http.RoundTripper }:
		return !isOurs(rt) || Opaque(t.underneath())
	}
	return true
}

// isOurs tells a transport of this module from a user's type that embeds one. The
// second has all the methods of the first, but may have its own RoundTrip.
func isOurs(rt http.RoundTripper) bool {
	if t := structOf(rt); t.Kind() == reflect.Struct {
		for field := range t.Fields() {
			if field.Type == reflect.TypeFor[Decorator]() || field.Type == reflect.TypeFor[Conduit]() {
				return true
			}
		}
	}
	return false
}

func structOf(rt http.RoundTripper) reflect.Type {
	t := reflect.TypeOf(rt)
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}
