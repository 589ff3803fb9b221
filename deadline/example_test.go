package deadline_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/deadline"
)

func Example() {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(_ http.ResponseWriter, r *http.Request) {
		end, _ := r.Context().Deadline()
		fmt.Println("the server has about", time.Until(end).Round(time.Minute))
	})
	handler := deadline.Handler(mux, 10*time.Minute)
	inventory := httptest.NewServer(handler)
	defer inventory.Close()

	client := resilienthttp.NewClient(
		resilienthttp.WithHost(inventory.URL, func(p *resilienthttp.Policy) { p.Deadline.Enabled = true }),
	)

	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, inventory.URL, nil)
	resp, err := client.Do(req)
	if err != nil {
		log.Print(err)
		return
	}
	resp.Body.Close()
	// Output: the server has about 2m0s
}

func ExampleNew() {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		fmt.Println("grpc-timeout is set:", r.Header.Get("Grpc-Timeout") != "")
	}))
	defer server.Close()

	client := &http.Client{
		Transport: deadline.New(nil, func(c *deadline.Config) { c.Header = deadline.HeaderGRPC }),
		Timeout:   time.Minute, // a deadline as good as the context's own
	}
	resp, err := client.Get(server.URL)
	if err != nil {
		log.Print(err)
		return
	}
	resp.Body.Close()
	// Output: grpc-timeout is set: true
}
