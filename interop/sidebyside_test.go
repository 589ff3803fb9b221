package interop

import (
	"net/http"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/transport"
)

// side is one of the two clients that a test of an SDK must pass with. Both get the same assertions.
type side string

const (
	plainSide side = "plain"
	ourSide   side = "ours"
)

// client returns a new client for a real server. Only our side takes the options.
func (s side) client(t *testing.T, opts ...resilienthttp.Option) *http.Client {
	c := &http.Client{Transport: http.DefaultTransport.(*http.Transport).Clone()}
	if s == ourSide {
		c = resilienthttp.NewClient(opts...)
	}
	t.Cleanup(c.CloseIdleConnections)
	return c
}

// sideBySide runs test for both sides at once, whatever -parallel is: they mostly wait.
func sideBySide(t *testing.T, test func(t *testing.T, s side)) {
	var wg sync.WaitGroup
	for _, s := range []side{plainSide, ourSide} {
		wg.Go(func() { t.Run(string(s), func(t *testing.T) { test(t, s) }) })
	}
	wg.Wait()
}

// mockURL is where an SDK finds its mock. No socket is opened to it.
const mockURL = "https://127.0.0.1"

// mockServer starts a TLS server, and returns a client whose every dial leads to
// it, in memory.
type mockServer func(h http.HandlerFunc) *http.Client

// againstMocks runs test in virtual time, for each side over each protocol.
func againstMocks(t *testing.T, test func(t *testing.T, s side, start mockServer)) {
	for _, protocol := range []string{"HTTP1", "HTTP2"} {
		for _, s := range []side{plainSide, ourSide} {
			t.Run(protocol+"/"+string(s), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					test(t, s, func(h http.HandlerFunc) *http.Client { return s.mockClient(t, h, protocol == "HTTP2") })
				})
			})
		}
	}
}

func (s side) mockClient(t *testing.T, h http.Handler, http2 bool) *http.Client {
	base := serveTLSInMemory(t, h, http2).Client().Transport.(*http.Transport)
	c := &http.Client{Transport: base}
	if s == ourSide {
		c.Transport = resilienthttp.New(transport.NewBase(base, 64))
	}
	return c
}

func reply(w http.ResponseWriter, status int, json string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	flush(w, json)
}

func flush(w http.ResponseWriter, text string) {
	_, _ = w.Write([]byte(text)) // the client may have left
	w.(http.Flusher).Flush()
}

// loseAnswer ends a handler by closing its connection, or by resetting its HTTP/2 stream.
func loseAnswer() { panic(http.ErrAbortHandler) }
