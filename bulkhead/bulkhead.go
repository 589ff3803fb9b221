// Package bulkhead limits the calls in flight to a host, so that a slow one
// cannot take all of a program's goroutines, and an overloaded one is given
// only work that it can finish in time.
package bulkhead

import (
	"context"
	"errors"
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// ErrFull is the cause of a refusal by a bulkhead: its queue was full, or no
// slot came free while there was still time to use it.
var ErrFull = errors.New("bulkhead: no slot is free")

type decorator = stack.Decorator

// Transport is a bulkhead for one dependency. It is safe for concurrent use.
type Transport struct {
	decorator
	host *stack.Host
	pool pool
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
	cfg := config.Build(DefaultConfig(), edits)
	t := &Transport{host: stack.Join(next)}
	t.pool.init(cfg)
	var measure stack.Layer
	if cfg.MaxConcurrent == 0 || cfg.Adaptive {
		measure = t.measure
	}
	if !cfg.Disabled {
		t.host.Bulkhead = &t.pool
	}
	t.decorator = t.host.Decorate(!cfg.Disabled, t.admit, measure)
	return t
}

// RoundTrip sends req once a slot is free, or fails with the context's cause or
// a [*transport.RejectedError] around [ErrFull].
//
// The slot is held until the response body ends or is closed. An empty body, an
// upgrade and a declared stream hold none. Five seconds after its headers, a body
// of unknown length, or one that nobody is reading, gives its slot to a waiter
// and stays readable.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.host.RoundTrip(req)
}

// Stats returns the bulkhead's present load.
func (t *Transport) Stats() Stats { return t.pool.stats() }

func (t *Transport) admit(c *stack.Call, req *http.Request, next stack.Handler) (*http.Response, error) {
	if !t.pool.TryAcquire() {
		if err := t.wait(req.Context(), c); err != nil {
			return nil, err
		}
	}
	if body.IsRPC(req) {
		defer t.pool.lendUntilHeaders().BodyEnded()
		return next(c, req)
	}
	handedOver := false
	defer func() { // covers both an error and a panic
		if !handedOver {
			t.pool.Release()
		}
	}()

	resp, err := next(c, req)
	if err != nil {
		return nil, err
	}
	if handedOver = c.Attempt.Body == body.Ordinary; handedOver {
		t.pool.lend(resp, c.Attempt.Ended)
	}
	return resp, nil
}

// wait queues for a slot, and leaves when one would come too late to be of use.
func (t *Transport) wait(ctx context.Context, c *stack.Call) error {
	joined := mono.Now()
	got, queued := t.pool.join()
	if got {
		return nil
	}
	if queued && t.pool.wait(ctx, t.leaveAt(c, joined)) {
		if mono.Now() < t.leaveAt(c, joined) {
			return nil
		}
		t.pool.Release() // the host has slowed meanwhile
	}
	if err := c.Err(ctx); err != nil {
		return err
	}
	return c.Refuse(ErrFull, transport.ReasonBulkheadFull, t.host.Latency.Get())
}

func (t *Transport) leaveAt(c *stack.Call, joined mono.Time) mono.Time {
	latency, throttled := t.pool.outlook(t.host.Latency.Get())
	at := c.LastStart(latency)
	if throttled {
		at = min(at, joined.Add(latency))
	}
	return at
}

// measure tells the controller how each attempt went.
func (t *Transport) measure(c *stack.Call, req *http.Request, next stack.Handler) (*http.Response, error) {
	crowd := int(t.pool.inFlight.Load())
	resp, err := next(c, req)
	if a := &c.Attempt; a.Class != transport.Abandoned && a.Ended != 0 {
		t.pool.observe(sample{crowd: crowd, took: float64(a.Took), ok: a.Class == transport.Success})
	}
	return resp, err
}
