// Package bulkhead limits the calls in flight to a host, so that a slow one
// cannot take all of a program's goroutines, and an overloaded one is given
// only work that it can finish in time.
package bulkhead

import (
	"errors"
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// ErrFull is the cause of a refusal by a bulkhead: its queue was full, or no
// slot came free while there was still time to use it.
var ErrFull = errors.New("bulkhead: no slot is free")

type decorator = stack.Decorator

// Transport is a bulkhead for one dependency. It is safe for concurrent use.
type Transport struct {
	decorator
	route *stack.Route
	state *State
}

// Stats is a snapshot of a bulkhead.
type Stats struct {
	Slots    int // the present limit
	InFlight int // calls that hold a slot
	Queued   int // calls that wait for one
}

// New returns a Transport around next, or around a tuned clone of
// http.DefaultTransport if next is nil. It panics if the edited Config is not valid.
func New(next http.RoundTripper, edits ...func(*Config)) *Transport {
	cfg, d, s := config.Build(DefaultConfig(), edits), stack.Over(next), new(State)
	return &Transport{d, stack.Alone(d, stack.Pair(Layers(cfg, s))), s}
}

// RoundTrip sends req once a slot is free, or fails with the context's cause or
// a [*transport.RejectedError] around [ErrFull].
//
// The slot is held until the response body ends or is closed. An empty body, an
// upgrade and a declared stream hold none. A body that nobody has read for five
// seconds, or one of unknown length that has been quiet for as long, gives its slot
// to a waiter and stays readable.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.route.RoundTrip(req)
}

// Stats returns the bulkhead's present load.
func (t *Transport) Stats() Stats { return t.state.Stats() }
