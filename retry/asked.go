package retry

import (
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/quota"
)

// askedWait returns how long resp, which may be nil, asks the client to wait before it tries again.
func askedWait(resp *http.Response) time.Duration {
	if resp == nil {
		return 0
	}
	if wait, refused := quota.Refusal(resp); refused {
		return wait
	}
	wait, _ := header.RetryAfter(resp.Header)
	return wait
}
