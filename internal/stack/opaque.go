package stack

import (
	"net/http"
	"reflect"
	"runtime"

	"github.com/resilienthttp/resilienthttp/transport"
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
		return t == nil || mayPickByCaller(t.Proxy)
	case interface{ Template() *http.Transport }:
		return structOf(rt).PkgPath() != reflect.TypeFor[transport.Class]().PkgPath() || Opaque(t.Template())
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

// mayPickByCaller reports whether proxy is a user's function, which sees the
// context and can return a proxy with each caller's own password. Those that
// net/http provides, ProxyFromEnvironment and ProxyURL, go by the URL alone.
// Functions cannot be compared, so the two are known by their source file.
func mayPickByCaller(proxy any) bool {
	return !reflect.ValueOf(proxy).IsNil() && sourceFile(proxy) != sourceFile(http.ProxyFromEnvironment)
}

func sourceFile(function any) string {
	pc := reflect.ValueOf(function).Pointer()
	file, _ := runtime.FuncForPC(pc).FileLine(pc)
	return file
}
