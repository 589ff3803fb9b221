// Package recipes_test holds the Go for the recipes in the manual.
package recipes_test

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/transport"
)

func Example_batchJob() {
	client := resilienthttp.NewClient(resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
		p.Patience = 10 * time.Minute
	}))
	defer client.CloseIdleConnections()
}

func Example_sdk() {
	client := resilienthttp.NewClient(
		resilienthttp.WithHost("api.openai.com", func(p *resilienthttp.Policy) {
			p.Retry.MaxAttempts = 1 // the SDK retries
			p.Limiter.FollowServer = true
		}),
		resilienthttp.WithHost("api.stripe.com", func(p *resilienthttp.Policy) {
			p.Fallback.Disabled = true
		}),
	)
	defer client.CloseIdleConnections()
}

func Example_wrapLast() {
	own := &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true}
	own.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS13} // or let the library configure it
	client := &http.Client{Transport: resilienthttp.New(transport.NewBase(own, 100))}
	defer client.CloseIdleConnections()
}

func Example_replicas() {
	client := resilienthttp.NewClient(
		resilienthttp.WithHost("catalog", func(p *resilienthttp.Policy) {
			p.Balance.Endpoints = []string{"http://10.0.0.1:8080", "http://10.0.0.2:8080"}
			p.Balance.Backup = []string{"https://standby.example.com"}
		}),
		resilienthttp.WithHost("search.internal", func(p *resilienthttp.Policy) {
			p.Balance.Spread = true // over the addresses of this name
		}),
	)
	defer client.CloseIdleConnections()
}

func Example_webhooks() {
	client := resilienthttp.NewClient(resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
		p.Timeout.Total, p.Timeout.Body = 10*time.Second, 5*time.Second
		p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = 8, 100 // for each receiver
	}))
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
}

type stub func(*http.Request) (*http.Response, error)

func (s stub) RoundTrip(req *http.Request) (*http.Response, error) { return s(req) }

func TestOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requests := 0
		down := stub(func(*http.Request) (*http.Response, error) {
			requests++
			answer := httptest.NewRecorder()
			answer.WriteHeader(http.StatusServiceUnavailable)
			return answer.Result(), nil
		})
		client := &http.Client{Transport: resilienthttp.New(down)}

		resp, err := client.Get("http://api.test/")
		require.NoError(t, err)
		defer resp.Body.Close()
		require.Equal(t, http.StatusServiceUnavailable, resp.StatusCode)
		require.Equal(t, 3, requests)
	})
}
