package follow

import (
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/quota"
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
	r := &report{sent: sent}
	if age, _ := header.Amount(header.Get(resp.Header, "Age"), time.Second); age == 0 { // a cache's figures are old
		r.statements = quota.Read(resp.Header)
	}
	if _, r.refused = quota.Refusal(resp); r.refused {
		if wait, _ := header.RetryAfter(resp.Header); wait <= quota.Longest {
			r.retryAfter = wait
		}
	}
	r.accepted = !r.refused && resp.StatusCode < http.StatusInternalServerError
	return r
}
