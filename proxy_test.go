package resilienthttp_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
)

type failingStore struct{}

func (failingStore) Book(context.Context, limiter.Booking) ([]time.Duration, time.Duration, error) {
	return nil, 0, errors.New("10.0.0.9:6379 is down")
}

func TestProxyErrorHandler(t *testing.T) {
	refused := stub.Fail(&net.OpError{Op: "dial", Addr: &net.TCPAddr{IP: net.IPv4(10, 0, 0, 7)}, Err: errors.New("connection refused")})
	for name, tc := range map[string]struct {
		host       stub.Func
		edit       func(*policy)
		before     int // calls that begin first
		status     int
		retryAfter string
	}{
		"a rate limit":     {stub.Status(200), func(p *policy) { p.Limiter.Rate, p.Limiter.MaxWait = 0.4, 0 }, 1, 429, "3"},
		"a tenant's share": {stub.Hang(), func(p *policy) { byTenant(p); slots(5, 0)(p) }, 4, 429, "1"},
		"a full bulkhead":  {stub.Hang(), slots(1, 0), 1, 503, "1"},
		"an open breaker":  {stub.Status(500), func(p *policy) { p.Retry.Disabled, p.Breaker.Failures, p.Breaker.Cooldown = true, 1, time.Minute }, 1, 503, "60"},
		"a fleet's store that fails": {stub.Status(200), func(p *policy) {
			p.Limiter.Rate, p.Limiter.Fleet = 1, limiter.Fleet{Store: failingStore{}, Strict: true}
		}, 0, 503, "1"},
		"our time limit":        {stub.Hang(), total(time.Second), 0, 504, ""},
		"the caller's deadline": {stub.Hang(), nil, 0, 504, ""},
		"a refused dial":        {refused, nil, 0, 502, ""},
	} {
		inBubble(t, name, func(t *testing.T) {
			proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "api.test"})
			proxy.Transport, proxy.ErrorHandler = resilienthttp.New(tc.host, onHost(tc.edit)), resilienthttp.ProxyErrorHandler
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			serve := func() *httptest.ResponseRecorder {
				w := httptest.NewRecorder()
				proxy.ServeHTTP(w, httptest.NewRequestWithContext(ctx, "GET", "/items", nil))
				return w
			}
			for range tc.before {
				go serve()
			}
			synctest.Wait()
			got := serve()
			assert.Equal(t, tc.status, got.Code)
			assert.Equal(t, tc.retryAfter, got.Header().Get("Retry-After"))
			assert.Equal(t, http.StatusText(tc.status)+"\n", got.Body.String())
		})
	}
}
