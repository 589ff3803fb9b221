package resilienthttp_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// stamp sends each attempt's number to the host.
type stamp struct{ next http.RoundTripper }

func (s stamp) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("X-Attempt", strconv.Itoa(resilienthttp.AttemptNumber(req.Context())))
	return s.next.RoundTrip(req)
}

func ExampleAttemptNumber() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Println("attempt", r.Header.Get("X-Attempt"))
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	defer server.Close()

	client := resilienthttp.NewClient(resilienthttp.WithHost(server.URL, func(p *resilienthttp.Policy) {
		p.WrapAttempt = func(next http.RoundTripper) http.RoundTripper { return stamp{next} }
	}))
	if resp, err := client.Get(server.URL); err == nil {
		resp.Body.Close()
	}
	// Output:
	// attempt 1
	// attempt 2
	// attempt 3
}

func TestWrapAttemptCoversItsOwnPatternAndIsBuiltOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, built := stub.NewHost(stub.Status(429), stub.Status(204)), 0
		rt := resilienthttp.New(host, resilienthttp.WithHost("*.wrapped.test", func(p *policy) {
			p.WrapAttempt = func(next http.RoundTripper) http.RoundTripper { built++; return stamp{next} }
		}))
		stub.Do(rt, stub.Request(t.Context(), http.MethodPut, "https://a.wrapped.test", "content"))
		stub.Get(t.Context(), rt, "https://b.wrapped.test")
		stub.Get(t.Context(), rt, "https://plain.test")

		var seen []string
		for _, s := range host.Seen() {
			seen = append(seen, s.Header.Get("X-Attempt")+s.Content)
		}
		assert.Equal(t, []string{"1content", "2content", "1", ""}, seen)
		assert.Equal(t, 1, built)
		assert.Zero(t, resilienthttp.AttemptNumber(t.Context()))
	})
}

func TestWrapAttemptThatReturnsNilFailsAtConstruction(t *testing.T) {
	assert.PanicsWithError(t, `resilienthttp: host "api.test": WrapAttempt returned nil`, func() {
		resilienthttp.New(nil, resilienthttp.WithHost("api.test", func(p *policy) {
			p.WrapAttempt = func(http.RoundTripper) http.RoundTripper { return nil }
		}))
	})
}
