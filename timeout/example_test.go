package timeout_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/resilienthttp/resilienthttp/timeout"
	"github.com/resilienthttp/resilienthttp/transport"
)

func ExampleNew() {
	hung := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer hung.Close()

	client := &http.Client{Transport: timeout.New(nil, func(c *timeout.Config) { c.Total = 50 * time.Millisecond })}
	_, err := client.Get(hung.URL)
	if cut, ok := errors.AsType[*transport.TimeoutError](err); ok {
		fmt.Println(cut.Field, cut.Limit)
	}
	// Output: Timeout.Total 50ms
}
