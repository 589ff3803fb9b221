//go:build !go1.27

package nethttp

import (
	"net/http"

	"golang.org/x/net/http2"
)

// setUpHTTP2 gives t the HTTP/2 client of x/net. The one in Go 1.26 resends any
// request, without end, whose stream the server resets with PROTOCOL_ERROR.
func setUpHTTP2(t *http.Transport) {
	_ = http2.ConfigureTransport(t) //nolint:staticcheck // deprecated in favour of the client that has the fault; it cannot fail on a new clone
}
