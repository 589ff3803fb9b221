// Package stack is what the decorators stand on.
//
// A [Service] is one dependency: its name and the evidence about it. A [Route] is
// one policy, compiled to a chain of layers over a service. A [Call] goes down the
// chain's call layers, becomes one or more [Attempt] values, goes down the attempt
// layers and is sent. A [Result] comes back up.
//
// Calls, attempts and results are passed by value. A layer that wants to change
// one changes its own copy and passes that on, so no layer writes what another reads.
package stack

import (
	"net/http"
	"slices"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/identity"
	"github.com/resilienthttp/resilienthttp/transport"
)

type (
	// Caller takes a call the rest of the way.
	Caller func(Call) Result
	// CallLayer does one job for a whole call, around next.
	CallLayer func(next Caller) Caller

	// Sender takes an attempt the rest of the way.
	Sender func(Attempt) Result
	// AttemptLayer does one job for each attempt, around next.
	AttemptLayer func(next Sender) Sender

	// Adapter turns a call into its attempts. A chain has exactly one.
	Adapter func(next Sender) Caller
)

// Once is the Adapter that makes a single attempt.
func Once(next Sender) Caller {
	return func(c Call) Result { return next(Attempt{Call: c, Number: 1}) }
}

// The places of the call layers in a [Chain], outermost first. With the places of
// the attempt layers below, this is the one list that gives the order of the layers.
const (
	AtPaceRefusals CallPlace = iota // slows only the refusals that no fallback has covered
	AtFallback                      // covers every failure and refusal below
	atSendAnyway                    // under ObserveOnly; the stale cache above must see what the host has really been sent
	AtShed                          // a shed call goes straight to its fallback
	AtResumeFrom                    // where a request for the rest of a body starts: it gets no fallback
	AtTotalTimeout                  // its time includes the waits below
	AtCoalesce                      // a call that joins another spends nothing below
	AtResumeBodies                  // the request for the rest of a body passes the limits below
	AtPersist                       // a call with patience passes the layers below for each attempt, so it holds no slot in between
	AtBreaker                       // so that no call queues for a host that is down
	AtQueues                        // the rate limit and then the bulkhead, so that waiting for a token holds no slot
	callPlaces
)

// The places of the attempt layers, outermost first.
const (
	AtWatchFirst     AttemptPlace = iota // turns back a call whose breaker opened while it was queued
	AtPaceAttempts                       // keeps retries, and calls that leave a queue together, to the rate
	AtMeasureLoad                        // steers the bulkhead's automatic limit
	AtBalance                            // after the waits, which are no endpoint's doing
	AtDeadline                           // after every wait, so that the time left is current
	AtNumber                             // tells a user's transport which attempt it is given
	AtAttemptTimeout                     // stays with the response body
	attemptPlaces
)

type (
	// CallPlace is where a [CallLayer] goes.
	CallPlace int
	// AttemptPlace is where an [AttemptLayer] goes.
	AttemptPlace int
)

// Chain is a route while it is being put together. Each layer package joins it in turn, outermost
// first, and leaves in it what the later ones need. A layer that is switched off adds nothing.
type Chain struct {
	Pattern  string        // of the route, for its events
	Patience time.Duration // of its calls, unless their context says otherwise
	Base     http.RoundTripper
	Opaque   bool // Base may add credentials; see [Opaque]
	Classify transport.Classifier
	// ObserveOnly has each layer join in a form that only notes what it would have done.
	ObserveOnly bool
	// Partition, if set, acquires the tenant of a request.
	Partition func(*http.Request) *TenantEntry
	// Successor, if set, returns the route that must take over a request which has not been sent yet, or nil.
	Successor func(*http.Request) *Route
	// Adapter is [Once] if it is nil.
	Adapter Adapter

	// These are what one layer needs to know of another.
	Callers     identity.Rule                    // how the stale cache tells callers apart
	LongestWait time.Duration                    // the longest wait that the user has allowed beyond a default
	Closed      func(*Tenant) bool               // whether the breaker lets retries pass
	Slots       []Slots                          // the bulkheads, in which a hedge needs room
	Rates       interface{ Pace(Sender) Sender } // the rate limits, to which an attempt is charged together
	Backoff     *Backoff                         // nil unless requests may be sent again

	calls    [callPlaces]CallLayer
	attempts [attemptPlaces]AttemptLayer
}

// Slots is a bulkhead, as a hedge sees it.
type Slots interface {
	// TryAcquire takes a slot, if one is free and no call is waiting. Release gives it back.
	TryAcquire() bool
	Release()
}

// Backoff is the bounds on the delay before a request is sent again.
type Backoff struct{ Base, Max time.Duration }

// AddCall puts layer in its place, below any that is there already.
func (ch *Chain) AddCall(at CallPlace, layer CallLayer) { ch.calls[at] = Nest(ch.calls[at], layer) }

// AddAttempt puts layer in its place, below any that is there already.
func (ch *Chain) AddAttempt(at AttemptPlace, layer AttemptLayer) {
	ch.attempts[at] = Nest(ch.attempts[at], layer)
}

func (ch *Chain) around(send Sender) Caller {
	if ch.Adapter == nil {
		ch.Adapter = Once
	}
	if ch.ObserveOnly {
		ch.AddCall(atSendAnyway, sendAnyway(Once(wrap(send, ch.attempts[AtBalance], ch.attempts[AtNumber]))))
	}
	return wrap(ch.Adapter(wrap(send, ch.attempts[:]...)), ch.calls[:]...)
}

// wrap returns next inside layers, of which the first is outermost. It leaves out those that are nil.
func wrap[Next any, Layer ~func(Next) Next](next Next, layers ...Layer) Next {
	for _, layer := range slices.Backward(layers) {
		if layer != nil {
			next = layer(next)
		}
	}
	return next
}

// Nest returns layers as one, of which the first is outermost. It adds nothing to a call.
func Nest[Next any, Layer ~func(Next) Next](layers ...Layer) Layer {
	return func(next Next) Next { return wrap(next, layers...) }
}
