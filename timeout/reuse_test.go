package timeout_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/timeout"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Attempts hand their timers on to each other, but only in real time.

func within(total time.Duration, host stub.Func) http.RoundTripper {
	return timeout.New(host, func(c *timeout.Config) { c.Total, c.BodyIdle = total, total })
}

// assertCutAtItsOwnLimit makes a call that hangs, and runs meanwhile once it has been sent.
func assertCutAtItsOwnLimit(t *testing.T, meanwhile func()) {
	t.Helper()
	const limit = 10 * time.Millisecond
	got := stub.GetWithin(10*time.Second, within(limit, func(req *http.Request) (*http.Response, error) {
		meanwhile()
		return stub.Hang()(req)
	}), stub.URL)
	require.ErrorAs(t, got.Err, new(*transport.TimeoutError))
	assert.GreaterOrEqual(t, got.Took, limit)
}

func TestLimitOfAnEarlierCallDoesNotCarryOver(t *testing.T) {
	for _, earlier := range []time.Duration{time.Hour, time.Millisecond, time.Hour} {
		stub.Get(t.Context(), within(earlier, stub.Status(200)), stub.URL)
		assertCutAtItsOwnLimit(t, func() {})
		stub.Get(t.Context(), within(earlier, stub.Status(200)), stub.URL)
		synctest.Test(t, func(t *testing.T) { assertCutAtItsOwnLimit(t, func() {}) })
	}
}

func TestLateCloseOfAnEarlierBodyLeavesTheLimitOn(t *testing.T) {
	for range 10 {
		var attempt context.Context
		resp, err := within(time.Millisecond, func(req *http.Request) (*http.Response, error) {
			attempt = req.Context()
			return &http.Response{StatusCode: http.StatusNoContent, Body: io.NopCloser(strings.NewReader(""))}, nil
		}).RoundTrip(stub.Request(t.Context(), http.MethodGet, stub.URL, ""))
		if err != nil {
			continue // the machine is so busy that the limit has passed
		}
		<-attempt.Done() // an empty body that is left open ends by itself
		assertCutAtItsOwnLimit(t, func() { resp.Body.Close() })
	}
}
