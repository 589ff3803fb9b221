// Package limiter keeps requests to a host within a rate: one that you set, for
// a process or for a whole fleet, or the one that the server announces. Calls wait
// their turn in order, and one whose turn would come too late is refused at once.
// [Handler] puts the same limits on the callers of your own API.
package limiter

import (
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter/internal/pace"
)

// ErrLimited is the cause of a refusal by a limiter.
var ErrLimited = pace.ErrLimited

type decorator = stack.Decorator

// Transport limits the rate of requests to one dependency. It is safe for concurrent use.
type Transport struct {
	decorator
	route *stack.Route
}

// New returns a Transport around next, or around a tuned clone of
// http.DefaultTransport if next is nil. It panics if the edited Config is not valid.
func New(next http.RoundTripper, edits ...func(*Config)) *Transport {
	cfg, d := config.Build(DefaultConfig(), edits), stack.Over(next)
	calls, attempts := Layers(cfg, new(State))
	return &Transport{d, stack.Alone(d, stack.Pair(calls, Attempts(attempts...)))}
}

// RoundTrip sends req when its turn comes, or fails with the context's cause or
// a [*github.com/resilienthttp/resilienthttp/transport.RejectedError] around [ErrLimited].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.route.RoundTrip(req)
}
