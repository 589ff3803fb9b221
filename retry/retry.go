// Package retry sends a failed request again when that is safe, after a random
// delay and within a budget. It can also hedge a slow request with a second one.
//
// A request is safe to resend if it only reads, has an Idempotency-Key, is marked
// safe, is covered by [Config.Idempotent], or provably never left. A PUT or DELETE
// is also resent when the host says that it did not take it. A body is replayed
// through Request.GetBody and is never buffered.
package retry

import (
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

type decorator = stack.Decorator

// Transport retries calls to one dependency. It is safe for concurrent use.
type Transport struct {
	decorator
	route *stack.Route
}

// New returns a Transport around next, or around a tuned clone of
// http.DefaultTransport if next is nil. It panics if the edited Config is not valid.
func New(next http.RoundTripper, edits ...func(*Config)) *Transport {
	cfg, d := config.Build(DefaultConfig(), edits), stack.Over(next)
	return &Transport{d, stack.Alone(d, stack.Chain{Adapter: Layer(cfg, new(State), unguarded{}, unguarded{})})}
}

// RoundTrip sends req until it gets a result that is not worth retrying, or may
// try no more. It returns the last result: a 503 stays a response, with its
// whole body. If the context ends during a delay, it returns the context's cause.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.route.RoundTrip(req)
}
