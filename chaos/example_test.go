package chaos_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/chaos"
	"github.com/resilienthttp/resilienthttp/fallback"
)

func Example() {
	search := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "max-age=60")
	}))
	defer search.Close()

	faults := chaos.New(nil, func(c *chaos.Config) {
		c.Seed = 7
		c.Faults = []chaos.Fault{{Rate: 0.1, Latency: 20 * time.Millisecond}}
	})
	client := &http.Client{Transport: resilienthttp.New(faults)}

	get := func() {
		resp, err := client.Get(search.URL)
		if err != nil {
			fmt.Println(err)
			return
		}
		resp.Body.Close()
		fmt.Println(resp.Status, "stale:", fallback.IsStale(resp))
	}
	get()
	if err := faults.Set(chaos.Fault{Host: search.URL, Rate: 1, Status: http.StatusServiceUnavailable}); err != nil {
		fmt.Println(err)
	}
	get()
	// Output:
	// 200 OK stale: false
	// 200 OK stale: true
}
