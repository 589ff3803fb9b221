package nethttp

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"reflect"
	"runtime"
	"strings"
	"unicode"

	"golang.org/x/net/idna"
)

// xnet is the package of the HTTP/2 client that Go 1.26 bundles and that users can configure.
const xnet = "golang.org/x/net/http2"

// DialFunc is the type of Transport.DialContext.
type DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

func packageOf(t reflect.Type) string {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t.PkgPath()
}

func isOwn(t reflect.Type) bool {
	path := packageOf(t)
	return path == "net/http" || path == "net/http/internal/http2" || path == xnet
}

// IsResponseBody reports whether rc is the body of a response as net/http returned it.
func IsResponseBody(rc io.ReadCloser) bool { return isOwn(reflect.TypeOf(rc)) }

// IsNetDialer reports whether dial is the DialContext method of a net.Dialer.
func IsNetDialer(dial DialFunc) bool { return funcOf(dial).Name() == "net.(*Dialer).DialContext-fm" }

// IsOwnProxy reports whether proxy is ProxyFromEnvironment or comes from ProxyURL.
// Functions cannot be compared, so the two are known by their source file.
func IsOwnProxy(proxy func(*http.Request) (*url.URL, error)) bool {
	return sourceFile(funcOf(proxy)) == sourceFile(funcOf(http.ProxyFromEnvironment))
}

func funcOf[F any](function F) *runtime.Func {
	return runtime.FuncForPC(reflect.ValueOf(function).Pointer())
}

func sourceFile(f *runtime.Func) string {
	file, _ := f.FileLine(f.Entry())
	return file
}

// AsDialled returns a URL with the scheme of u and the host that net/http dials for it: xn--bcher-kva.test for bücher.test.
func AsDialled(u *url.URL) *url.URL {
	if !strings.ContainsFunc(u.Host, func(r rune) bool { return r > unicode.MaxASCII }) {
		return u
	}
	name, err := idna.Lookup.ToASCII(u.Hostname())
	if err != nil {
		return u
	}
	return &url.URL{Scheme: u.Scheme, Host: net.JoinHostPort(name, u.Port())}
}

// HeaderLimit returns how many bytes of response headers t takes for one request, those of 1xx responses included.
func HeaderLimit(t *http.Transport) int64 {
	if t == nil || t.MaxResponseHeaderBytes <= 0 {
		return 10 << 20
	}
	return t.MaxResponseHeaderBytes
}
