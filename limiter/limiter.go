// Package limiter keeps requests to a host within a rate. Calls wait their turn
// in order, and one whose turn would come too late is refused at once.
package limiter

import (
	"errors"
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// ErrLimited is the cause of a refusal by a limiter.
var ErrLimited = errors.New("limiter: over the rate limit")

type decorator = stack.Decorator

// Transport limits the rate of requests to one dependency. It is safe for concurrent use.
type Transport struct {
	decorator
	host *stack.Host
}

// New returns a Transport around next, or around a tuned clone of
// http.DefaultTransport if next is nil. It panics if the edited Config is not valid.
func New(next http.RoundTripper, edits ...func(*Config)) *Transport {
	cfg := config.Build(DefaultConfig(), edits)
	t := &Transport{host: stack.Join(next)}

	// The limits stand twice. Outside, they pace and shed calls before those take
	// a slot. Inside, they keep retries, and calls that leave a queue together,
	// from breaking the rate on the wire.
	var calls, wire stack.Layer
	if cfg.Rate > 0 || len(cfg.Windows) > 0 {
		calls, wire = newQueue(&cfg).pace, newQueue(&cfg).pace
	}
	t.decorator = t.host.Decorate(!cfg.Disabled, calls, wire)
	return t
}

// RoundTrip sends req when its turn comes, or fails with the context's cause or
// a [*transport.RejectedError] around [ErrLimited].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.host.RoundTrip(req)
}
