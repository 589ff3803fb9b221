package transport

import (
	"context"
	"net/http"
)

// Observer is told what a client does. Observe is called from many goroutines at
// once, under no lock of the client's. The call concerned waits for it, so it
// should return quickly.
type Observer interface {
	Observe(Event)
}

// ObserverFunc makes a function an [Observer].
type ObserverFunc func(Event)

// Observe calls f.
func (f ObserverFunc) Observe(e Event) { f(e) }

// ContextObserver is an [Observer] that wants the context of the call concerned, as
// to join a trace. ObserveContext is called in place of Observe. The context may have
// ended, and is context.Background for an event that no call caused.
type ContextObserver interface {
	Observer
	ObserveContext(context.Context, Event)
}

// CallObserver is a [ContextObserver] that follows each call and attempt from its
// start, as a tracer does. It alone is told of [KindAttempt].
//
// Its Begin methods get an event with the Kind and the fields that are known so far.
// They return req, or a copy with a derived context and perhaps more headers, which
// is used from then on. The events that follow have that context. After a panic
// underneath, the event that ends a call or an attempt never comes.
type CallObserver interface {
	ContextObserver
	BeginCall(req *http.Request, e Event) *http.Request
	BeginAttempt(req *http.Request, e Event) *http.Request
}
