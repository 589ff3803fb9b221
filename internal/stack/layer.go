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
	"slices"
	"time"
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

// Chain is the layers of a route, outermost first. Those that are nil are left
// out, and a nil Adapter is [Once].
type Chain struct {
	Pattern  string        // of the route, for its events
	Patience time.Duration // of its calls, unless their context says otherwise
	Calls    []CallLayer
	Adapter  Adapter
	Attempts []AttemptLayer
}

// Calls returns the chain of the given call layers alone.
func Calls(layers ...CallLayer) Chain { return Chain{Calls: layers} }

// Pair returns the chain of one call layer and one attempt layer.
func Pair(calls CallLayer, attempts AttemptLayer) Chain {
	return Chain{Calls: []CallLayer{calls}, Attempts: []AttemptLayer{attempts}}
}

func (ch Chain) around(send Sender) Caller {
	if ch.Adapter == nil {
		ch.Adapter = Once
	}
	return wrap(ch.Adapter(wrap(send, ch.Attempts...)), ch.Calls...)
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
