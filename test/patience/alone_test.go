package patience_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/retry"
)

// Each of these needs about a minute to get ten calls through.
func TestALoneDecoratorObeysWithPatience(t *testing.T) {
	eachCase(t, map[string]func() http.RoundTripper{
		"retry":              func() http.RoundTripper { return retry.New(downFor(time.Minute, unavailable)) },
		"retry over breaker": func() http.RoundTripper { return retry.New(breaker.New(downFor(time.Minute, unavailable))) },
		"breaker": func() http.RoundTripper {
			rt := breaker.New(ok)
			rt.SetMode(breaker.ForcedOpen)
			time.AfterFunc(time.Minute, func() { rt.SetMode(breaker.Automatic) })
			return rt
		},
		"bulkhead": func() http.RoundTripper {
			return bulkhead.New(stub.After(6*time.Second, ok), func(c *bulkhead.Config) { c.MaxConcurrent, c.MaxQueue = 1, 2 })
		},
		"limiter": func() http.RoundTripper { return limiter.New(ok, func(c *limiter.Config) { c.Rate = 0.14 }) },
	}, func(t *testing.T, build func() http.RoundTripper) {
		allSucceed(t, time.Minute, 75*time.Second, getItems(resilienthttp.WithPatience(t.Context(), patience), build(), 10)...)

		var succeeded int
		for _, r := range getItems(t.Context(), build(), 10) {
			if r.Status == http.StatusOK {
				succeeded++
			}
		}
		assert.LessOrEqual(t, succeeded, 5, "without patience")
	})
}
