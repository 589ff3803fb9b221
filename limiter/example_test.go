package limiter_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/transport"
)

// report makes a call, and prints its status or when to try again.
func report(client *http.Client, url string) {
	resp, err := client.Get(url)
	if rejected, ok := errors.AsType[*transport.RejectedError](err); ok {
		fmt.Println(rejected.Err, "for", rejected.RetryAfter.Round(time.Hour))
		return
	} else if err != nil {
		panic(err)
	}
	resp.Body.Close()
	fmt.Println(resp.Status)
}

func ExampleNew() {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()

	client := &http.Client{Transport: limiter.New(nil, func(c *limiter.Config) {
		c.Rate, c.Burst = 1.0/3600, 2
	})}
	for range 3 {
		report(client, server.URL)
	}
	// Output:
	// 200 OK
	// 200 OK
	// limiter: over the rate limit for 1h0m0s
}

func ExampleWindow() {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()

	client := &http.Client{Transport: limiter.New(nil, func(c *limiter.Config) {
		c.Windows = []limiter.Window{{Count: 10, Per: time.Second}, {Count: 2, Per: 24 * time.Hour}}
	})}
	for range 3 {
		report(client, server.URL)
	}
	// Output:
	// 200 OK
	// 200 OK
	// limiter: over the rate limit for 24h0m0s
}

// One key's spent quota does not stop another.
func ExampleConfig_followServer() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("RateLimit", `"hourly";r=0;t=3600`)
		w.WriteHeader(http.StatusNoContent)
	}))
	defer server.Close()

	client := resilienthttp.NewClient(resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
		p.Limiter.FollowServer = true
	}))
	report(client, server.URL+"?api_key=first")
	report(client, server.URL+"?api_key=first")
	report(client, server.URL+"?api_key=second")
	// Output:
	// 204 No Content
	// limiter: over the rate limit for 1h0m0s
	// 204 No Content
}

// This server has a quota for each method of its API, and does not say so.
func ExampleConfig_quotaKey() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if strings.HasSuffix(req.URL.Path, "/users.list") {
			w.Header().Set("Retry-After", "3600")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer server.Close()

	client := resilienthttp.NewClient(resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
		p.Limiter.FollowServer = true
		p.Limiter.QuotaKey = func(req *http.Request) string {
			return req.Header.Get("Authorization") + " " + req.URL.Path
		}
	}))
	report(client, server.URL+"/api/users.list")
	report(client, server.URL+"/api/users.list")
	report(client, server.URL+"/api/chat.post")
	// Output:
	// 429 Too Many Requests
	// limiter: over the rate limit for 1h0m0s
	// 200 OK
}

func ExampleHandler() {
	api := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	limited := limiter.Handler(api, func(c *limiter.HandlerConfig) {
		c.Windows = []limiter.Window{{Count: 2, Per: time.Hour}}
	})
	server := httptest.NewServer(limited)
	defer server.Close()

	for range 3 {
		report(server.Client(), server.URL)
	}
	// Output:
	// 200 OK
	// 200 OK
	// 429 Too Many Requests
}
