package bulkhead_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/resilienthttp/resilienthttp/bulkhead"
)

func ExampleNew() {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	client := &http.Client{Transport: bulkhead.New(nil, func(c *bulkhead.Config) { c.MaxConcurrent, c.MaxQueue = 1, 0 })}

	if resp, err := client.Get(server.URL); err == nil {
		defer resp.Body.Close() // until then, it holds the one slot
	}
	_, err := client.Get(server.URL)
	fmt.Println("refused:", errors.Is(err, bulkhead.ErrFull))
	// Output: refused: true
}

// The limit stays at its usual value until the host is seen to queue.
func ExampleConfig_adaptive() {
	rt := bulkhead.New(nil, func(c *bulkhead.Config) { c.Adaptive = true })
	fmt.Printf("%+v\n", rt.Stats())
	// Output: {Slots:10000 InFlight:0 Queued:0}
}
