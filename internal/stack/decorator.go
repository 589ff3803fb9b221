package stack

import (
	"context"
	"net/http"
	"path"
	"reflect"
	"slices"

	"github.com/resilienthttp/resilienthttp/transport"
)

// IdleConns serves a busy host without redialling, and yet leaves a crawler
// well within a limit of 1,024 open files.
const IdleConns = 512

// Decorator is embedded in every Transport of this module.
type Decorator struct {
	base  http.RoundTripper
	chain *Chain // the decorator's own layers, which [Alone] keeps for [Joined]
}

// Over returns the Decorator for a transport around next, which may be nil.
func Over(next http.RoundTripper) Decorator {
	if next == nil {
		next = DefaultBase(IdleConns)
	}
	return Decorator{base: next, chain: new(Chain)}
}

// Base returns the transport that d lies over.
func Base(d Decorator) http.RoundTripper { return d.base }

// Alone returns the route of a decorator that is used by itself.
func Alone(d Decorator, chain Chain) *Route {
	*d.chain = chain
	if chain.Adapter != nil {
		chain.Adapter, d.chain.Adapter = share(chain.Adapter)
	}
	return NewRoute(new(Service), chain, d.base, transport.Classify)
}

// order is the packages whose decorators may be joined, outermost first, as package resilienthttp stacks them.
var order = []string{"timeout", "breaker", "limiter", "bulkhead", "retry"}

// placeOf returns the index in order of a decorator's type, or -1.
func placeOf(t reflect.Type) int { return slices.Index(order, path.Base(t.PkgPath())) }

// Joined is [Alone] for the decorator of type T, whose package must be in order. Its route also takes in the layers
// of the decorators directly below, as far as those are in order. They keep their state, and still work by themselves.
//
// In one chain, the layers see each other's limits and verdicts. Under timeout.New(retry.New(host)),
// an attempt that hangs is cut and retried. With a route each, retry would see only a canceled context.
func Joined[T any](d Decorator, chain Chain) *Route {
	*d.chain = chain
	place, base := placeOf(reflect.TypeFor[T]()), d.base
	var calls []CallLayer
	var attempts []AttemptLayer
	var top Chain // of the timeout, which is outermost for a call and innermost for an attempt
	if order[place] == "timeout" {
		top = chain
	} else {
		calls, attempts = slices.Clone(chain.Calls), slices.Clone(chain.Attempts)
	}
	for isOurs(base) && placeOf(structOf(base)) > place {
		below := base.(ours).decorator()
		place, base = placeOf(structOf(base)), below.base
		attempts = append(attempts, below.chain.Attempts...)
		if below.chain.Adapter != nil {
			// Retry's call layer repeats a call with patience through the breaker and the limits, so it goes above them.
			calls = slices.Concat(below.chain.Calls, calls)
			chain.Adapter = below.chain.Adapter
		} else {
			calls = append(calls, below.chain.Calls...)
		}
	}
	chain.Calls, chain.Attempts = slices.Concat(top.Calls, calls), slices.Concat(attempts, top.Attempts)
	return NewRoute(new(Service), chain, base, transport.Classify)
}

// share lets several chains use an Adapter, although that can be bound to only one Sender. Own is for
// the decorator's own chain. Borrowed is for any other, whose Sender then travels in the call's context.
func share(adapter Adapter) (own, borrowed Adapter) {
	var call Caller
	key := &call // unique to this adapter
	own = func(next Sender) Caller {
		call = adapter(func(a Attempt) Result {
			if loan, ok := a.Req.Context().Value(key).(loan); ok && loan.route == a.route {
				return loan.next(a)
			}
			return next(a)
		})
		return call
	}
	borrowed = func(next Sender) Caller {
		return func(c Call) Result {
			c.Req = c.Req.WithContext(context.WithValue(c.Req.Context(), key, loan{c.route, next}))
			return call(c)
		}
	}
	return own, borrowed
}

// loan says where the attempts go of a route that has borrowed an Adapter. A request
// that is made further down with the same context runs on another route, and ignores it.
type loan struct {
	route *Route
	next  Sender
}

// CloseIdleConnections passes the request on to the transport underneath.
func (d *Decorator) CloseIdleConnections() {
	if closer, ok := d.base.(interface{ CloseIdleConnections() }); ok {
		closer.CloseIdleConnections()
	}
}

func (d *Decorator) decorator() *Decorator { return d }

type ours interface{ decorator() *Decorator }
