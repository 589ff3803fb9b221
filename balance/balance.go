// Package balance shares a host's requests among its replicas, and rests those
// that fail or are clearly slower than the others. It learns from the requests
// themselves, and sends no health checks.
//
// It never resends a request. Failover is an ordinary retry, so the rules for
// writes hold. A retry keeps away from the endpoints that its call has tried.
package balance

import (
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

type decorator = stack.Decorator

// Transport balances calls to one dependency. It is safe for concurrent use.
type Transport struct{ decorator }

// New returns a Transport around next, or around a tuned clone of
// http.DefaultTransport if next is nil. It panics if the edited Config is not valid.
func New(next http.RoundTripper, edits ...func(*Config)) *Transport {
	t, s, cfg := new(Transport), newState(), config.Build(DefaultConfig(), edits)
	stack.Decorate(t, next, stack.RankBalance, func(ch *stack.Chain) { s.Join(cfg, ch) })
	s.Configure(cfg, stack.Base(t.decorator))
	return t
}

// RoundTrip sends req to one endpoint. The response's Request keeps the URL of req.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return stack.RoundTrip(t, req)
}
