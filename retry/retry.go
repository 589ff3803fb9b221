// Package retry sends a failed request again when that is safe, after a random
// delay and within a budget. It can also hedge a slow request with a second one.
//
// A request is safe to resend if it only reads, has an Idempotency-Key, is marked
// safe, is covered by [Config.Idempotent], or provably never left. A PUT or DELETE
// is also resent when the host says to come back, by a 429 or by a 503 with Retry-After.
// A body is replayed through Request.GetBody and is never buffered.
//
// Two rules keep retries from becoming a storm. Each host has a budget, which only failed
// retries spend. And once eight retries of one kind of request have failed although
// the host is up, only one call in twenty of that kind is retried.
//
// A call with patience goes past MaxAttempts while the host is down or throttling, and waits for the budget.
package retry

import (
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

type decorator = stack.Decorator

// Transport retries calls to one dependency. It is safe for concurrent use.
type Transport struct{ decorator }

// New returns a Transport around next, or around a tuned clone of
// http.DefaultTransport if next is nil. It panics if the edited Config is not valid.
func New(next http.RoundTripper, edits ...func(*Config)) *Transport {
	t, s, cfg := new(Transport), new(state), config.Build(DefaultConfig(), edits)
	s.Configure(cfg)
	stack.Decorate(t, next, stack.RankRetry, func(ch *stack.Chain) { s.Join(cfg, ch) })
	return t
}

// RoundTrip sends req until it gets a result that is not worth retrying, or may
// try no more. It returns the last result: a 503 stays a response, with its
// whole body. If the context ends during a delay, it returns the context's cause.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return stack.RoundTrip(t, req)
}
