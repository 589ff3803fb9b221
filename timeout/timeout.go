// Package timeout cuts calls that take too long. By default its limits end at the
// response headers; a download or an upload may take as long as it keeps moving.
package timeout

import (
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

type decorator = stack.Decorator

// Transport puts time limits on calls to one dependency. It is safe for concurrent use.
type Transport struct{ decorator }

// New returns a Transport around next, or around a tuned clone of
// http.DefaultTransport if next is nil. It panics if the edited Config is not valid.
func New(next http.RoundTripper, edits ...func(*Config)) *Transport {
	t, cfg := new(Transport), config.Build(DefaultConfig(), edits)
	stack.Decorate(t, next, stack.RankTimeout, func(ch *stack.Chain) { stateless{}.Join(cfg, ch) })
	return t
}

// RoundTrip sends req. If a limit passes, it or a Read of the response body
// fails with a [*transport.TimeoutError].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return stack.RoundTrip(t, req)
}
