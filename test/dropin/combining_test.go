package dropin_test

import (
	"crypto/rand"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func TestStaleAnswerCoversClientTimeout(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, reply(200, "old", "Cache-Control", "max-age=60"), hang)
		client := throughClient(&http.Client{Transport: s.ours(), Timeout: time.Second})
		get(t, client, s.url)
		for range 20 { // the client cancels in two ways, which race
			assertStale(t, get(t, client, s.url), "old")
		}
	})
}

func TestRetriesAboveMultiplyOursUnlessOursAreOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sends := func(edit func(*policy), req *http.Request) int {
			host := stub.NewHost(stub.Status(503))
			rt := tuned(host, edit)
			for range 3 { // as an SDK does
				stub.Do(rt, req)
			}
			return host.Count()
		}
		req := stub.Request(t.Context(), http.MethodGet, stub.URL, "")
		assert.Equal(t, 9, sends(nil, req))
		assert.Equal(t, 3, sends(func(p *policy) { p.Retry.MaxAttempts = 1 }, req))
		assert.Equal(t, 3, sends(nil, req.WithContext(resilienthttp.WithMaxAttempts(t.Context(), 1))))
	})
}

func TestTracingAboveOrBelowKeepsStaleAnswers(t *testing.T) {
	traced := func(next http.RoundTripper) http.RoundTripper {
		return stub.Func(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			req.Header.Set("Traceparent", rand.Text())
			return next.RoundTrip(req)
		})
	}
	for name, wrap := range map[string]wrapper{
		"above": func(host http.RoundTripper) http.RoundTripper { return traced(resilienthttp.New(host)) },
		"below": func(host http.RoundTripper) http.RoundTripper { return resilienthttp.New(traced(host)) },
	} {
		bubble(t, name, func(t *testing.T) {
			host := stub.NewHost(stub.Reply(200, "old", "Cache-Control", "public, max-age=60"))
			rt := wrap(host)
			get(t, rt, order)
			assertStale(t, inOutage(t, rt, host, order), "old")
		})
	}
}
