// Package stack is what the decorators stand on. A [Host] runs each call down a
// chain of layers and sends it at the bottom; a [Call] is the record that the
// layers pass along.
//
// A decorator has up to two layers: an outer one that sees whole calls, and an
// inner one that sees each attempt. Alone, it chains the two over a Host of its
// own. The root package gives one Host to every decorator and interleaves them.
package stack

import (
	"net/http"

	"github.com/resilienthttp/resilienthttp/transport"
)

// Handler takes a call the rest of the way. It returns a response with a body or
// an error, and leaves their class in c.Attempt.
type Handler func(c *Call, req *http.Request) (*http.Response, error)

// Layer does one job around next. It never changes req. If it returns without
// calling next, the Host closes req's body.
type Layer func(c *Call, req *http.Request, next Handler) (*http.Response, error)

// Decorator is embedded in every Transport of this module.
type Decorator struct {
	base         http.RoundTripper
	outer, inner Layer
}

// Over returns a Decorator with no layers of its own.
func Over(base http.RoundTripper) Decorator { return Decorator{base: base} }

// CloseIdleConnections passes the request on to the transport underneath.
func (d *Decorator) CloseIdleConnections() {
	if closer, ok := d.base.(interface{ CloseIdleConnections() }); ok {
		closer.CloseIdleConnections()
	}
}

func (d *Decorator) decorator() *Decorator { return d }

type ours interface{ decorator() *Decorator }

// Split returns the layers of a Transport. One that is switched off is nil.
func Split(t ours) (outer, inner Layer) { return t.decorator().outer, t.decorator().inner }

// IdleConns serves a busy host without redialling, and yet leaves a crawler
// well within a limit of 1,024 open files.
const IdleConns = 512

// DefaultBase returns what a nil next stands for.
func DefaultBase(idle int) http.RoundTripper {
	rt, wasOurs := http.DefaultTransport, false
	for t, ok := rt.(ours); ok; t, ok = rt.(ours) {
		rt, wasOurs = t.decorator().base, true // so that stacks never nest by accident
	}
	if plain, ok := rt.(*http.Transport); ok && !wasOurs {
		return transport.NewBase(plain, idle)
	}
	return rt
}
