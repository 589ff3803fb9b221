// Package bulkhead limits the calls in flight to a host. It has two limits, and
// a call past either of them waits in a queue.
//
// The hard limit is a number of slots: [Config.MaxConcurrent], or else 10,000. A call
// holds a slot until its response body ends, and waiting calls get slots in order. Set it, and a
// short [Config.MaxQueue], to keep a slow host from taking all of a program's workers.
//
// The automatic limit keeps an overloaded host to the work that it can finish in time. It is on
// if MaxConcurrent is zero or [Config.Adaptive] is set, and is in one of three states:
//
//   - At rest, it equals the hard limit.
//   - It is lowered, or "proven", once timeouts or 503s have shown that the host cannot take more.
//     Answers then move it up and down, and the newest waiter may go first. It returns to rest
//     when the host has recovered, or at the next call after a minute in which none has needed it.
//   - The host is silent if it has answered nothing for 30 s with 1,024 calls in flight. Unless
//     MaxConcurrent is set, it then gets only probes, until the first response.
//
// A slot that a response body holds is a lease, which expires if the body goes quiet. Under
// Policy.Partition a call first passes its tenant's share, a smaller hard limit that follows what the other tenants use.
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
	state *state
}

// Stats is a snapshot of a bulkhead.
type Stats struct {
	Slots    int // the present limit
	InFlight int // calls and hedges that hold a slot
	Queued   int // calls that wait for one
}

// New returns a Transport around next, or around a tuned clone of
// http.DefaultTransport if next is nil. It panics if the edited Config is not valid.
func New(next http.RoundTripper, edits ...func(*Config)) *Transport {
	t, cfg := &Transport{state: newState()}, config.Build(DefaultConfig(), edits)
	t.state.Configure(cfg)
	stack.Decorate(t, next, stack.RankBulkhead, func(ch *stack.Chain) { t.state.Join(cfg, ch) })
	return t
}

// RoundTrip sends req once a slot is free, or fails with the context's cause or
// a [*transport.RejectedError] around [ErrFull].
//
// The slot is held until the response body ends or is closed. An empty body, an
// upgrade and a declared stream hold none. A body that nobody has read for five
// seconds, or one of unknown length that has been quiet for as long, gives its slot
// to a waiter and stays readable.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return stack.RoundTrip(t, req)
}

// Stats returns the bulkhead's present load.
func (t *Transport) Stats() Stats { return t.state.Stats() }
