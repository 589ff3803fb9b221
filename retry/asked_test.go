package retry_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/retry"
)

func TestWaitStatedInQuotaHeadersIsObeyed(t *testing.T) {
	clients := map[string]func(http.RoundTripper) http.RoundTripper{
		"alone":     func(next http.RoundTripper) http.RoundTripper { return retry.New(next) },
		"the stack": func(next http.RoundTripper) http.RoundTripper { return resilienthttp.New(next) },
		"FollowServer": func(next http.RoundTripper) http.RoundTripper {
			return resilienthttp.New(next, resilienthttp.WithDefault(func(p *resilienthttp.Policy) { p.Limiter.FollowServer = true }))
		},
	}
	const never = 0
	for name, tc := range map[string]struct {
		header  []string
		wait    time.Duration
		only429 bool // a 403 with these headers is no throttle
	}{
		"a reset":                    {[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "3"}, 3 * time.Second, false},
		"a Unix time":                {[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "946684803"}, 3 * time.Second, false},
		"the RateLimit field":        {[]string{"RateLimit", `"a";r=0;t=3`}, 3 * time.Second, true},
		"Azure's header":             {[]string{"x-ms-retry-after-ms", "3000"}, 3 * time.Second, false},
		"the latest of spent limits": {[]string{"RateLimit", `"a";r=0;t=1, "b";r=0;t=3, "c";r=5;t=900`}, 3 * time.Second, true},
		"Retry-After beats a reset":  {[]string{"Retry-After", "3s", "RateLimit", `"a";r=0;t=900`}, 3 * time.Second, false},
		"past MaxRetryAfter":         {[]string{"RateLimit", `"a";r=0;t=900`}, never, true},
		"past a day":                 {[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "2000000"}, never, false},
	} {
		for client, wrap := range clients {
			for _, status := range []int{http.StatusTooManyRequests, http.StatusForbidden} {
				t.Run(name+"/"+client+"/"+http.StatusText(status), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						got := stub.Get(t.Context(), wrap(stub.NewHost(stub.Status(status, tc.header...), stub.Status(http.StatusOK))), stub.URL)
						wait := tc.wait
						if tc.only429 && status == http.StatusForbidden {
							wait = never
						}
						assert.Equal(t, wait, got.Took.Truncate(time.Second))
						assert.Equal(t, wait == never, got.Status == status)
						assert.NoError(t, got.Err)
					})
				})
			}
		}
	}
}
