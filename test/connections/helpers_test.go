// Package connections_test checks that the base transport connects as the transport
// that it was made from would, and what changes once a host has failed.
package connections_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/memnet"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

type policy = resilienthttp.Policy

// idle is how many connections the base of a nil next keeps.
const idle = 512

// bubble runs a subtest in virtual time.
func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { inBubble(t, test) })
}

func inBubble(t *testing.T, test func(*testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Hour) }) // for timers and late dials to end
		test(t)
	})
}

// ours returns the full stack over a base with the settings of from.
func ours(from *http.Transport, edits ...func(*policy)) *resilienthttp.Transport {
	var opts []resilienthttp.Option
	for _, edit := range edits {
		opts = append(opts, resilienthttp.WithDefault(edit))
	}
	return resilienthttp.New(transport.NewBase(from, idle), opts...)
}

// byPath answers as the path asks: with a 503, with large headers, after a second, never, or else at once.
func byPath(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	switch r.URL.Path {
	case "/unavailable":
		w.WriteHeader(http.StatusServiceUnavailable)
	case "/cookies":
		w.Header().Set("Set-Cookie", strings.Repeat("a", 2<<10))
	case "/slow":
		stub.Sleep(r.Context(), time.Second)
	case "/hang":
		<-r.Context().Done()
		panic(http.ErrAbortHandler)
	}
}

// fail has a host answer 503 once, which takes it off the shared pool.
func fail(t *testing.T, rt http.RoundTripper, root string) {
	got := stub.Do(rt, stub.Request(t.Context(), http.MethodPost, root+"/unavailable", "order"))
	assert.Equal(t, http.StatusServiceUnavailable, got.Status, got.Err)
}

func getTogether(t *testing.T, n int, rt http.RoundTripper, url string) []stub.Result {
	return stub.Together(n, func(int) stub.Result { return stub.Get(t.Context(), rt, url) })
}

func assertAnswered(t *testing.T, results ...stub.Result) {
	t.Helper()
	for _, got := range results {
		if !assert.NoError(t, got.Err) || !assert.Equal(t, http.StatusOK, got.Status) {
			return
		}
	}
}

// open returns how many connections are open, once all else in the bubble is waiting.
func open(n *memnet.Net) int {
	synctest.Wait()
	return n.Open()
}
