// Package limiter keeps requests to a host within a rate: one that you set, for
// a process or for a whole fleet, or the one that the server announces. Calls wait
// their turn in order, and one whose turn would come too late is refused at once.
// [Handler] puts the same limits on the callers of your own API.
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
type Transport struct{ decorator }

// New returns a Transport around next, or around a tuned clone of
// http.DefaultTransport if next is nil. It panics if the edited Config is not valid.
func New(next http.RoundTripper, edits ...func(*Config)) *Transport {
	t, s, cfg := new(Transport), newState(), config.Build(DefaultConfig(), edits)
	s.Configure(cfg)
	stack.Decorate(t, next, stack.RankLimiter, func(ch *stack.Chain) { s.Join(cfg, ch) })
	return t
}

// RoundTrip sends req when its turn comes, or fails with the context's cause or
// a [*github.com/resilienthttp/resilienthttp/transport.RejectedError] around [ErrLimited].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return stack.RoundTrip(t, req)
}
