package timeout_test

import (
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/timeout"
)

func TestOnlyABodyThatCannotHaveContentIsReleasedUnread(t *testing.T) {
	for name, tc := range map[string]struct {
		method   string
		resp     http.Response
		released bool
	}{
		"the answer to a HEAD":         {"HEAD", http.Response{StatusCode: http.StatusOK, ContentLength: 7}, true},
		"a 304":                        {"GET", http.Response{StatusCode: http.StatusNotModified, ContentLength: 7}, true},
		"a length of 0 over HTTP/2":    {"GET", http.Response{StatusCode: http.StatusOK, ProtoMajor: 2}, true},
		"a stub that states no length": {"GET", http.Response{StatusCode: http.StatusOK}, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				tc.resp.Body, _ = io.Pipe()
				host := stub.NewHost(func(*http.Request) (*http.Response, error) { return &tc.resp, nil })
				resp, err := timeout.New(host).RoundTrip(stub.Request(t.Context(), tc.method, stub.URL, ""))
				require.NoError(t, err)
				defer resp.Body.Close()
				time.Sleep(minute)
				assert.Equal(t, tc.released, host.Seen()[0].Context().Err() != nil)
			})
		})
	}
}

// deaf answers with a pipe that ignores the request's context, and ends after an hour.
func deaf(status int) stub.Func {
	return func(*http.Request) (*http.Response, error) {
		r, w := io.Pipe()
		time.AfterFunc(time.Hour, func() { _ = w.Close() })
		return &http.Response{StatusCode: status, Body: r, ContentLength: 7}, nil
	}
}

func TestTunnelMayBeQuietButItsRefusalMayNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.NoError(t, send(timeout.New(deaf(200)), "CONNECT", "/").Err)
		assertCutBy(t, "Timeout.BodyIdle", 30*s, send(timeout.New(deaf(407)), "CONNECT", "/"))
	})
}

func TestSlowReaderOfAStreamIsNotCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := timeout.New(stub.Stream(pauses(0), "Content-Type", "text/event-stream"), func(c *timeout.Config) { c.StreamIdle = s })
		resp, err := rt.RoundTrip(stub.Request(t.Context(), "GET", stub.URL, ""))
		require.NoError(t, err)
		defer resp.Body.Close()
		time.Sleep(minute)
		content, err := io.ReadAll(resp.Body)
		assert.NoError(t, err)
		assert.Equal(t, "x", string(content))
	})
}

func TestRPCTypeLiftsTheLimitOnlyOfARequestWithABody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := timeout.New(stub.After(time.Hour, ok))
		assert.Equal(t, 200, stub.Do(rt, stub.Request(t.Context(), "POST", stub.URL, "message", "Content-Type", "application/grpc")).Status)
		assertCutBy(t, "Timeout.Total", 30*s, send(rt, "GET", "/", "Content-Type", "application/grpc"))
	})
}
