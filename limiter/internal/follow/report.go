package follow

import (
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/limiter/internal/quota"
)

// report is what one response says of a quota. A 5xx is neither accepted nor refused.
type report struct {
	sent       time.Time // when the request was sent
	statements []quota.Statement
	accepted   bool // the quota let the request in
	refused    bool // the quota kept the request out
	retryAfter time.Duration
}

func newReport(resp *http.Response, sent time.Time) *report {
	r := &report{sent: sent, statements: quota.Read(resp.Header), refused: resp.StatusCode == http.StatusTooManyRequests}
	if r.refused || resp.StatusCode == http.StatusForbidden { // which is how GitHub refuses
		if wait, _ := header.RetryAfter(resp.Header); wait > 0 && wait <= quota.Longest {
			r.refused, r.retryAfter = true, wait
		}
	}
	r.accepted = !r.refused && resp.StatusCode < http.StatusInternalServerError
	return r
}
