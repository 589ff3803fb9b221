package resilienthttp

import (
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/neterr"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/transport"
)

// ProxyErrorHandler is an ErrorHandler for an httputil.ReverseProxy over a [Transport]. It answers with:
//
//   - 429, if a rate limit or the caller's share under [Policy.Partition] has refused the request;
//   - 503, for any other refusal, such as an open breaker or a full bulkhead;
//   - 504, after a timeout;
//   - 502, after any other error.
//
// A refused request has not reached the host, and its answer has a Retry-After of at least a second.
// The body is only the name of the status, so callers learn no inner address. Nothing is
// logged: [WithLogger] and the metrics report these calls.
func ProxyErrorHandler(w http.ResponseWriter, r *http.Request, err error) {
	status := http.StatusBadGateway
	if refusal, refused := errors.AsType[*transport.RejectedError](err); refused {
		status = refusalStatus(refusal)
		seconds := (refusal.RetryAfter-1)/time.Second + 1
		w.Header().Set("Retry-After", strconv.FormatInt(int64(seconds), 10))
	} else if neterr.IsTimeout(err) || stack.Expired(r.Context()) {
		status = http.StatusGatewayTimeout
	}
	http.Error(w, http.StatusText(status), status)
}

func refusalStatus(refusal *transport.RejectedError) int {
	storeFails := refusal.Rule.Name == transport.RuleStrict
	if overRate := errors.Is(refusal, limiter.ErrLimited) && !storeFails; overRate || refusal.Rule.Name == transport.RuleShare {
		return http.StatusTooManyRequests
	}
	return http.StatusServiceUnavailable
}
