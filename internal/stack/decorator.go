package stack

import (
	"net/http"

	"github.com/resilienthttp/resilienthttp/transport"
)

// IdleConns serves a busy host without redialling, and yet leaves a crawler
// well within a limit of 1,024 open files.
const IdleConns = 512

// Decorator is embedded in every Transport of this module.
type Decorator struct{ base http.RoundTripper }

// Over returns the Decorator for a transport around next, which may be nil.
func Over(next http.RoundTripper) Decorator {
	if next == nil {
		next = DefaultBase(IdleConns)
	}
	return Decorator{next}
}

// Base returns the transport that d lies over.
func Base(d Decorator) http.RoundTripper { return d.base }

// Alone returns the route of a decorator that is used by itself.
func Alone(d Decorator, chain Chain) *Route {
	return NewRoute(new(Service), chain, d.base, transport.Classify)
}

// CloseIdleConnections passes the request on to the transport underneath.
func (d *Decorator) CloseIdleConnections() {
	if closer, ok := d.base.(interface{ CloseIdleConnections() }); ok {
		closer.CloseIdleConnections()
	}
}

func (d *Decorator) decorator() *Decorator { return d }

type ours interface{ decorator() *Decorator }
