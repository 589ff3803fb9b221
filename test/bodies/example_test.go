package bodies

import (
	"bytes"
	"fmt"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

func classifyAWS(resp *http.Response, err error) transport.Class {
	if err == nil && resp.StatusCode == http.StatusBadRequest &&
		bytes.Contains(transport.Peek(resp, 1024, time.Second), []byte("ThrottlingException")) {
		return transport.Throttled
	}
	return transport.Classify(resp, err)
}

func Example_peek() {
	host := stub.NewHost(stub.Reply(400, `{"__type": "ThrottlingException"}`), plain)
	rt := resilienthttp.New(host, resilienthttp.WithDefault(func(p *policy) { p.Classify = classifyAWS }))
	fmt.Println(stub.GetWithin(time.Minute, rt, stub.URL).Content)
	// Output: hello world
}
