package transport_test

import (
	"fmt"
	"net/http"

	"github.com/resilienthttp/resilienthttp/transport"
)

// A classifier for Policy.Classify changes what it must, and leaves the rest to the default.
func ExampleClassify() {
	classify := func(resp *http.Response, err error) transport.Class {
		if err == nil && resp.StatusCode == http.StatusLocked {
			return transport.Throttled
		}
		return transport.Classify(resp, err)
	}
	for _, status := range []int{404, 423, 503} {
		fmt.Println(status, classify(&http.Response{StatusCode: status}, nil))
	}
	// Output:
	// 404 success
	// 423 throttled
	// 503 transient
}
