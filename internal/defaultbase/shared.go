package defaultbase

import (
	"net/http"
	"sync/atomic"
	"weak"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/nethttp"
	"github.com/resilienthttp/resilienthttp/transport"
)

// sharedBase is a base transport that clients with a nil next share, as plain clients share
// http.DefaultTransport. Otherwise a program that makes a client for each request would
// leave a connection open for each, until the next garbage collection.
type sharedBase struct {
	base     http.RoundTripper
	from     *http.Transport
	settings *http.Transport // of from, when the base was made
	idle     int
}

// latestBase is weak, so that the connections close once no client is left.
var latestBase atomic.Pointer[weak.Pointer[sharedBase]]

// baseFor returns a base with the present settings of from. A synctest bubble shares nothing.
func baseFor(from *http.Transport, idle int) *sharedBase {
	settings, shares := from.Clone(), !mono.Virtual()
	if ref := latestBase.Load(); ref != nil && shares {
		if b := ref.Value(); b != nil && b.from == from && b.idle == idle && nethttp.SameSettings(b.settings, settings) {
			return b
		}
	}
	b := &sharedBase{transport.NewBase(from, idle), from, settings, idle}
	if shares {
		latestBase.Store(new(weak.Make(b)))
	}
	return b
}
