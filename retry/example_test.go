package retry_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/retry"
)

func ExampleNew() {
	var requests atomic.Int32
	flaky := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) < 4 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer flaky.Close()

	client := &http.Client{Transport: retry.New(nil, func(c *retry.Config) { c.MaxAttempts = 5 })}
	if resp, err := client.Get(flaky.URL); err == nil {
		resp.Body.Close()
		fmt.Println(resp.Status, "at attempt", requests.Load())
	}
	// Output: 200 OK at attempt 4
}

// Twenty calls earn one hedge, which then overtakes a request that is stuck.
func ExampleHedgeConfig() {
	var stuck atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/20" && !stuck.Swap(true) {
			<-r.Context().Done()
		}
	}))
	defer server.Close()

	client := &http.Client{Transport: retry.New(nil, func(c *retry.Config) {
		c.Hedge.Enabled = true
		c.Hedge.Delay = 200 * time.Millisecond // leave it out to follow the host's latency
	})}
	answered := 0
	for i := 1; i <= 20; i++ {
		if resp, err := client.Get(fmt.Sprint(server.URL, "/", i)); err == nil {
			resp.Body.Close()
			answered++
		}
	}
	fmt.Println(answered, "answered")
	// Output: 20 answered
}
