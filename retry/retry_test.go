package retry_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/retry"
)

const (
	ms = time.Millisecond
	s  = time.Second
)

var ok, unavailable = stub.Status(200), stub.Status(503)

// comeBack is the host's word that it has not processed the request.
var comeBack = stub.Status(503, "Retry-After", "0")

func attempts(n int) func(*retry.Config) { return func(c *retry.Config) { c.MaxAttempts = n } }

func noDelay(c *retry.Config) { c.BaseDelay = 0 }

func TestOnlySafeRequestsAreResent(t *testing.T) {
	for name, tc := range map[string]struct {
		method string
		header http.Header
		sent   int
	}{
		"GET":                          {"GET", nil, 3},
		"conditional GET":              {"GET", stub.Header("If-None-Match", `"1"`), 3},
		"QUERY":                        {"QUERY", nil, 3},
		"PUT":                          {"PUT", nil, 3},
		"DELETE":                       {"DELETE", nil, 3},
		"POST":                         {"POST", nil, 1},
		"PATCH":                        {"PATCH", nil, 1},
		"unknown method":               {"PURGE", nil, 1},
		"POST with a key":              {"POST", stub.Header("Idempotency-Key", "k"), 3},
		"POST with an X- key":          {"POST", stub.Header("X-Idempotency-Key", "k"), 3},
		"POST with a lower-case key":   {"POST", http.Header{"idempotency-key": {"k"}}, 3},
		"POST with a blank key":        {"POST", stub.Header("Idempotency-Key", " "), 1},
		"POST with an empty quotation": {"POST", stub.Header("Idempotency-Key", `""`), 1},
		"PUT with If-Match":            {"PUT", stub.Header("If-Match", `"1"`), 1},
		"PUT with if-none-match":       {"PUT", http.Header{"if-none-match": {"*"}}, 1},
		"DELETE with a date":           {"DELETE", stub.Header("If-Unmodified-Since", "x"), 1},
	} {
		t.Run(name, func(t *testing.T) {
			host := stub.NewHost(stub.Status(503, "X-Should-Retry", "true", "Retry-After", "0"))
			req := stub.Request(t.Context(), tc.method, stub.URL, "content")
			if tc.header != nil {
				req.Header = tc.header
			}
			got := stub.Do(retry.New(host, noDelay), req)
			assert.Equal(t, "Service Unavailable", got.Content)
			require.Equal(t, tc.sent, host.Count())
			assert.Equal(t, "content", host.Seen()[tc.sent-1].Content)
		})
	}
}

// refused fails like net/http, after it has got that many connections.
func refused(conns int) stub.Func {
	return func(req *http.Request) (*http.Response, error) {
		trace := httptrace.ContextClientTrace(req.Context())
		trace.GetConn("api.test:443")
		for range conns {
			trace.GotConn(httptrace.GotConnInfo{})
		}
		return nil, syscall.ECONNREFUSED
	}
}

func TestUnsafeRequestIsResentOnlyOnProofThatItNeverLeft(t *testing.T) {
	for name, tc := range map[string]struct {
		script []stub.Func
		sent   int
	}{
		"no connection was made":       {[]stub.Func{refused(0), ok}, 2},
		"a connection was made before": {[]stub.Func{refused(1), ok}, 1},
		"the base fires no hooks":      {[]stub.Func{stub.Fail(syscall.ECONNREFUSED), ok}, 1},
		"the second attempt arrived":   {[]stub.Func{refused(0), unavailable, ok}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			host := stub.NewHost(tc.script...)
			stub.Do(retry.New(host, noDelay), stub.Request(t.Context(), "POST", stub.URL, "pay"))
			assert.Equal(t, tc.sent, host.Count())
		})
	}
}

func TestResendLoopIsStoppedEvenWithRetriesOff(t *testing.T) {
	loop := stub.Func(func(req *http.Request) (*http.Response, error) {
		_, _ = refused(4)(req)
		return nil, req.Context().Err()
	})
	got := stub.Do(retry.New(loop, func(c *retry.Config) { c.Disabled = true }), stub.Request(t.Context(), "POST", stub.URL, "pay"))
	assert.ErrorContains(t, got.Err, "stopped net/http from resending")
}

func TestGeneratedKeyIsOneForEachCall(t *testing.T) {
	host := stub.NewHost(unavailable, ok)
	rt := retry.New(host, noDelay, func(c *retry.Config) { c.GenerateKeys = true })
	req := stub.Request(t.Context(), "POST", stub.URL, "pay")
	assert.Equal(t, 200, stub.Do(rt, req).Status)
	stub.Do(rt, stub.Request(t.Context(), "POST", stub.URL, "pay", "Idempotency-Key", ""))
	stub.Do(rt, stub.Request(t.Context(), "POST", stub.URL, "pay", "Idempotency-Key", "mine"))
	stub.Get(t.Context(), rt, stub.URL)

	key := func(i int) string { return host.Seen()[i].Header.Get("Idempotency-Key") }
	assert.Regexp(t, `^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$`, key(0))
	assert.Equal(t, key(0), key(1))
	assert.NotContains(t, []string{key(0), ""}, key(2))
	assert.Equal(t, []string{"mine", ""}, []string{key(3), key(4)})
	assert.Empty(t, req.Header, "the caller's request is unchanged")
}

func TestConflictAfterAnUnansweredKeyedAttempt(t *testing.T) {
	conflict := stub.Status(409)
	send := func(script ...stub.Func) stub.Result {
		req := stub.Request(t.Context(), "POST", stub.URL, "pay", "Idempotency-Key", "k")
		return stub.Do(retry.New(stub.NewHost(script...), noDelay), req)
	}
	assert.Equal(t, 200, send(stub.Reset(), conflict, ok).Status, "it is retried")
	assert.ErrorIs(t, send(stub.Reset(), conflict).Err, syscall.ECONNRESET, "if it lasts, the outcome is unknown")
	assert.Equal(t, 409, send(comeBack, conflict, ok).Status, "after a refusal it is a real conflict")
	assert.Equal(t, 200, send(unavailable, conflict, ok).Status, "a plain 503 is no refusal")
}

func TestLastResponseStandsWhenGetBodyFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		long := strings.Repeat("x", 200<<10)
		req := stub.Request(t.Context(), "PUT", stub.URL, "content")
		req.GetBody = func() (io.ReadCloser, error) { return nil, errors.New("gone") }
		got := stub.Do(retry.New(stub.Reply(503, long, "Retry-After", "0")), req)
		assert.NoError(t, got.Err)
		assert.Equal(t, long, got.Content)
	})
}

// gaps returns the delays between the attempts of many calls, by position.
func gaps(t *testing.T, reply stub.Func, edits ...func(*retry.Config)) (all [][]time.Duration) {
	for range 200 {
		host := stub.NewHost(reply)
		stub.GetWithin(time.Hour, retry.New(host, edits...), stub.URL)
		seen := host.Seen()
		require.Greater(t, len(seen), 1)
		all = slices.Grow(all, len(seen))[:len(seen)-1]
		for i := range all {
			all[i] = append(all[i], seen[i+1].At.Sub(seen[i].At))
		}
	}
	return all
}

func assertSpread(t *testing.T, from, to time.Duration, delays []time.Duration) {
	t.Helper()
	quarter := (to - from) / 4
	assert.GreaterOrEqual(t, slices.Min(delays), from)
	assert.Less(t, slices.Min(delays), from+quarter)
	assert.Greater(t, slices.Max(delays), to-quarter)
	assert.Less(t, slices.Max(delays), to)
}

func TestDelayDoublesUpToMaxDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		delays := gaps(t, unavailable, attempts(70))
		for i, ceiling := range map[int]time.Duration{0: 50 * ms, 1: 100 * ms, 5: 1600 * ms, 6: 2 * s, 35: 2 * s, 64: 2 * s} {
			assertSpread(t, 0, ceiling, delays[i])
		}
	})
}

func TestRetryAfterIsAddedToTheDelay(t *testing.T) {
	for _, header := range [][]string{
		{"Retry-After", " 2.0"},
		{"Retry-After-Ms", "2000", "Retry-After", "9"},
		{"Retry-After", "Sun, 03 Jan 2027 10:00:02 GMT", "Date", "Sun, 03 Jan 2027 10:00:00 GMT"},
	} {
		synctest.Test(t, func(t *testing.T) {
			assertSpread(t, 2*s, 2*s+50*ms, gaps(t, stub.Status(429, header...))[0])
		})
	}
}

func TestWaitForAQuotaIgnoresTheHostsRunOfFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := retry.New(stub.Status(429, "Retry-After", "1"), attempts(2))
		for _, got := range stub.Together(50, func(int) stub.Result { return stub.Get(t.Context(), rt, stub.URL) }) {
			assert.Less(t, got.Took, s+50*ms)
		}
	})
}

func TestRetryAfterPastTheLimitReturnsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for seconds, deadline := range map[string]time.Duration{"11": time.Hour, "2": s} {
			got := stub.GetWithin(deadline, retry.New(stub.Status(429, "Retry-After", seconds)), stub.URL)
			assert.Equal(t, 429, got.Status)
			assert.Zero(t, got.Took)
		}
	})
}

func TestDelayLeavesHalfTheTimeLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var took []time.Duration
		for range 200 {
			rt := retry.New(unavailable, attempts(2), func(c *retry.Config) { c.BaseDelay = 2 * s })
			took = append(took, stub.GetWithin(400*ms, rt, stub.URL).Took)
		}
		assertSpread(t, 0, 200*ms, took)
	})
}

func TestHostsRunOfFailuresLengthensTheDelay(t *testing.T) {
	for name, tc := range map[string]struct {
		before  []stub.Func
		ceiling time.Duration
	}{
		"503s make a run":   {[]stub.Func{unavailable, unavailable, unavailable}, 400 * ms},
		"a success ends it": {[]stub.Func{unavailable, unavailable, ok}, 50 * ms},
		"500s make none":    {[]stub.Func{stub.Status(500), stub.Status(500), stub.Status(500)}, 50 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var took []time.Duration
				for range 200 {
					rt := retry.New(stub.NewHost(append(tc.before, unavailable, ok)...))
					for range tc.before {
						stub.Do(rt, stub.Request(t.Context(), "POST", stub.URL, ""))
					}
					took = append(took, stub.Get(t.Context(), rt, stub.URL).Took)
				}
				assertSpread(t, 0, tc.ceiling, took)
			})
		})
	}
}

func TestBudget(t *testing.T) {
	// retries makes calls that all end as script does, and counts their retries.
	retries := func(rt http.RoundTripper, host *stub.Host, calls int, script ...stub.Func) int {
		before := host.Count()
		for range calls {
			host.Play(script...)
			stub.Get(context.Background(), rt, stub.URL)
		}
		return host.Count() - before - calls
	}
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost()
		rt := retry.New(host, noDelay, attempts(2))
		assert.Equal(t, 500, retries(rt, host, 500, unavailable, ok), "a retry that succeeds is refunded")

		time.Sleep(time.Hour)
		assert.Equal(t, 100, retries(rt, host, 500, unavailable), "an idle host holds 100")
		time.Sleep(5 * s)
		assert.Equal(t, 5, retries(rt, host, 500, unavailable), "time earns 1 a second")
		retries(rt, host, 52, ok)
		assert.Equal(t, 10, retries(rt, host, 500, unavailable), "a success earns 0.2")
		retries(rt, host, 2000, ok)
		assert.InDelta(t, 400, retries(rt, host, 500, unavailable), 1, "a busy host holds ten seconds' earnings")

		host.Play(stub.Status(429, "Retry-After", "1"))
		before := host.Count()
		stub.Together(50, func(int) stub.Result { return stub.Get(t.Context(), rt, stub.URL) })
		assert.Equal(t, 100, host.Count()-before, "a wait that the host asked for is free")
	})
}

func TestCancelDuringTheDelayReturnsTheCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancelCause(t.Context())
		cause := errors.New("user left")
		time.AfterFunc(s, func() { cancel(cause) })
		got := stub.Get(ctx, retry.New(stub.Status(503, "Retry-After", "5")), stub.URL)
		assert.Equal(t, cause, got.Err)
		assert.Equal(t, s, got.Took)
	})
}
