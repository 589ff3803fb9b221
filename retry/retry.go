// Package retry sends a failed request again when that is safe, after a random delay and within
// a budget. A call is one RoundTrip, and an attempt is each request that is sent for it.
//
// # After a failure
//
// A failure that may pass, such as a lost connection, a 503 or a 429, is retried unless one of these holds:
//
//  1. The call has made [Config.MaxAttempts].
//  2. Its body cannot be sent again. A body is never buffered, so without Request.GetBody
//     it is sent again only if the request never left and nobody has read from it.
//  3. It is not safe to resend. It is safe if it only reads, has an Idempotency-Key, is marked safe, is
//     covered by [Config.Idempotent], or provably never left. A PUT or DELETE is also safe when
//     the host says to come back, by a 429 or by a 503 with Retry-After.
//  4. The host's breaker is open, or its Retry-After is over [Config.MaxRetryAfter] or past the deadline.
//  5. Retries are futile: eight in a row have failed although the host is up. That holds for their URLs, or after
//     four URLs for their whole kind of request. One such call in 20 to 80 is still retried, until a retry succeeds.
//  6. The host's budget is spent. A retry that fails costs 1, and successes and time earn that back.
//     The budget also rations the retries of 503s at a host whose answers have become very slow.
//
// The caller then gets the last result, unless the repeating may have caused it. If a DELETE times
// out and its retry gets a 404, the caller gets the timeout.
//
// # Patience
//
// A call with patience waits for the breaker and the budget, and goes past MaxAttempts while the host is down
// or throttling. Reasons 2 and 3 still stop it, as does a MaxAttempts that differs from the default. It also gives up after
// three failures that point at the request: a plain 500, or a failure while other calls succeed.
//
// # Hedging
//
// With [HedgeConfig.Enabled], a slow read is joined by a second request, and the first good answer wins.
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
	t, s, cfg := new(Transport), newState(), config.Build(DefaultConfig(), edits)
	s.Configure(cfg)
	stack.Decorate(t, next, stack.RankRetry, func(ch *stack.Chain) { s.Join(cfg, ch) })
	return t
}

// RoundTrip sends req until it gets a result that is not worth retrying, or may
// try no more. It returns the last result, or an earlier one if repeating may have caused the last. A 503 stays a response, with its
// whole body. If the context ends during a delay, it returns the context's cause.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return stack.RoundTrip(t, req)
}
