package fallback_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func TestRequestThatIsChangedUnderneathIsNotStored(t *testing.T) {
	for name, change := range map[string]func(*http.Request){
		"a header is replaced":        func(r *http.Request) { r.Header.Set("Authorization", "ann") },
		"a header's value is written": func(r *http.Request) { r.Header["Authorization"][0] = "ann" },
		"a header is renamed":         func(r *http.Request) { r.Header["X-Token"] = r.Header["Authorization"]; r.Header.Del("Authorization") },
		"the query":                   func(r *http.Request) { r.URL.RawQuery = "token=ann" },
		"Host":                        func(r *http.Request) { r.Host = "ann.test" },
		"the URL is gone":             func(r *http.Request) { r.URL = nil },
	} {
		r := newRig()
		r.get(func(req *http.Request) (*http.Response, error) {
			change(req)
			return stub.Status(200)(req)
		}, stub.URL, "Authorization", "placeholder", "X-Version", "1")
		assert.False(t, r.covers(stub.URL, "Authorization", "placeholder", "X-Version", "1"), name)
	}
}

func TestCredentialsThatReplaceARepeatedLineAreSeen(t *testing.T) {
	for name, repeated := range map[string]func() http.Header{
		"under one key":  func() http.Header { return http.Header{"Accept": {"*/*", "*/*"}} },
		"under two keys": func() http.Header { return http.Header{"Accept": {"*/*"}, "X-Version": {"1"}, "accept": {"*/*"}} },
	} {
		for range 20 { // the order of a map is random
			r := newRig()
			r.host.Play(func(req *http.Request) (*http.Response, error) {
				delete(req.Header, "accept")
				req.Header.Set("Accept", "*/*")
				req.Header.Set("Authorization", "ann")
				return stub.Status(200)(req)
			}, unavailable)
			for _, want := range []int{200, 503} {
				req := stub.Request(t.Context(), "GET", stub.URL, "")
				req.Header = repeated()
				assert.Equal(t, want, stub.Do(r, req).Status, name)
			}
		}
	}
}

func TestRequestThatIsUsedAgainForAnotherCallerGetsNoAnswer(t *testing.T) {
	for name, change := range map[string]func(http.Header){
		"another value":             func(h http.Header) { h["Authorization"][0] = "bob" },
		"another name":              func(h http.Header) { h["Cookie"] = h["Authorization"]; h.Del("Authorization") },
		"an empty header gives way": func(h http.Header) { h.Set("Cookie", "bob"); h.Del("Accept") },
	} {
		r, req := newRig(), stub.Request(t.Context(), "GET", stub.URL, "", "Authorization", "ann", "X-Version", "1")
		req.Header["Accept"] = nil
		r.host.Play(stub.Status(200), unavailable)
		stub.Do(r, req)
		assert.Equal(t, 200, stub.Do(r, req).Status, name)
		change(req.Header)
		assert.Equal(t, 503, stub.Do(r, req).Status, name)
	}
}

func TestKeyCoversAFirstAnswerThatIsSignedInPlace(t *testing.T) {
	r := newRig(byDefault, func(c *fallback.Config) { c.Key = func(*http.Request) string { return "ann" } })
	r.get(func(req *http.Request) (*http.Response, error) {
		req.Header.Set("Authorization", "ann")
		return offered("for ann")(req)
	}, stub.URL)
	assert.True(t, r.covers(stub.URL))
}

func TestReplacedDefaultTransportMayAddCredentials(t *testing.T) {
	before := http.DefaultTransport
	t.Cleanup(func() { http.DefaultTransport = before })
	for control, stored := range map[string]bool{"max-age=60": false, "public, max-age=60": true} {
		http.DefaultTransport = before
		rt := fallback.New(nil)
		http.DefaultTransport = stub.NewHost(stub.Status(200, "Cache-Control", control), unavailable)
		stub.Get(context.Background(), rt, stub.URL)
		assert.Equal(t, stored, fallback.IsStale(stub.Get(context.Background(), rt, stub.URL).Resp), control)
	}
}

func TestEachOfManyHeadersKeepsCallersApart(t *testing.T) {
	with := func(other int, traceID string) []string {
		header := []string{"Traceparent", traceID, "User-Agent", traceID}
		for i := range 40 {
			header = append(header, fmt.Sprint("X-Field-", i), fmt.Sprint(i == other))
		}
		return header
	}
	r := newRig()
	r.get(stub.Status(200), stub.URL, with(-1, "first")...)
	for i := range 40 {
		assert.False(t, r.covers(stub.URL, with(i, "later")...), i)
		assert.False(t, r.covers(stub.URL))
		assert.True(t, r.covers(stub.URL, with(-1, "later")...))
	}
}
