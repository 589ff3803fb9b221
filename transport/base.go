package transport

import (
	"net"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/conn"
)

// NewBase returns a transport with the settings of from, which must not be nil, that is
// fit to lie under the decorators. It keeps up to idle connections for reuse, to one host or to
// many, or more where from sets a higher limit. It closes them once it is garbage collected.
// Otherwise a host is called as from would call it, until a connection or an address fails
// and is left. It also obeys Timeout.Connect.
//
// Requests for schemes other than http and https go to from itself. If from does something
// that a copy could not, NewBase returns from. That is so with a handler of your own
// for http, https or a protocol over TLS, and on js/wasm.
func NewBase(from *http.Transport, idle int) http.RoundTripper {
	return conn.NewBase(from, idle, func(addr string, limit time.Duration) net.Error {
		return &TimeoutError{Host: addr, Field: "Timeout.Connect", Limit: limit}
	})
}
