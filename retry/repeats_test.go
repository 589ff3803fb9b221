package retry_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/retry"
	"github.com/resilienthttp/resilienthttp/transport"
)

type (
	policy = resilienthttp.Policy
	script = []stub.Func
)

var (
	endpoints = []string{"http://a", "http://b", "http://c"}
	timedOut  = stub.Fail(os.ErrDeadlineExceeded)
	keyed     = []string{"Idempotency-Key", "k"}
)

func inBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// client returns the whole stack over base, with no backoff, and what it reports.
func client(base http.RoundTripper, edit func(*policy)) (*resilienthttp.Transport, *stub.Events) {
	events := new(stub.Events)
	return resilienthttp.New(base, resilienthttp.WithObserver(events),
		resilienthttp.WithDefault(func(p *policy) { p.Retry.BaseDelay = 0 }), resilienthttp.WithDefault(edit)), events
}

// resent does as then, after net/http has sent the request again on the same connection.
func resent(then stub.Func) stub.Func {
	return func(req *http.Request) (*http.Response, error) {
		for range 2 {
			httptrace.ContextClientTrace(req.Context()).GotConn(httptrace.GotConnInfo{Reused: true})
		}
		return then(req)
	}
}

func TestWhichResultStands(t *testing.T) {
	renews := stub.Status(503, "Set-Cookie", "id=2", "Retry-After", "0")
	for name, tc := range map[string]struct {
		method        string
		header        []string
		script        script
		status, sends int // status 0 is an error
	}{
		"Varnish's 503 is not retried":          {"PUT", nil, script{stub.Status(503, "Server", "Varnish", "Retry-After", "0"), ok}, 503, 1},
		"nor is Squid's":                        {"PUT", nil, script{stub.Status(503, "X-Squid-Error", "ERR_READ_ERROR 104", "Retry-After", "0"), ok}, 503, 1},
		"a lost answer outranks a refusal":      {"GET", nil, script{comeBack, stub.Reset(), stub.Status(410)}, 0, 3},
		"the first of two refusals stands":      {"GET", nil, script{comeBack, stub.Status(429), stub.Status(401)}, 503, 3},
		"an attempt that never left spent none": {"POST", nil, script{refused(0), stub.Status(401)}, 401, 2},
		"a cookie outranks an unsent write":     {"PUT", nil, script{renews, refused(0)}, 503, 3},
		"but not a write that may have arrived": {"PUT", nil, script{renews, stub.Reset()}, 0, 2},
		"nor does one whose body is gone":       {"GET", nil, script{stub.Reply(503, strings.Repeat("x", 100<<10), "Set-Cookie", "id=2"), stub.Reset()}, 0, 3},
		"a keyed repeat that succeeds is final": {"POST", keyed, script{stub.Reset(), ok}, 200, 2},
		"a 409 without a key is not retried":    {"GET", nil, script{stub.Reset(), stub.Status(409), ok}, 0, 2},
		"net/http's resend of a read":           {"GET", nil, script{resent(stub.Status(410))}, 410, 1},
		"net/http's resend of an unsent write":  {"POST", nil, script{resent(stub.Status(409))}, 409, 1},
	} {
		inBubble(t, name, func(t *testing.T) {
			host := stub.NewHost(tc.script...)
			got := stub.Do(retry.New(host), stub.Request(t.Context(), tc.method, stub.URL, "", tc.header...))
			assert.Equal(t, tc.status, got.Status)
			assert.Equal(t, tc.status == 0, got.Err != nil, got.Err)
			assert.Equal(t, tc.sends, host.Count())
		})
	}
	inBubble(t, "a cancellation outranks a cookie", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(s, cancel)
		assert.ErrorIs(t, stub.Get(ctx, retry.New(stub.NewHost(renews, stub.Hang())), stub.URL).Err, context.Canceled)
	})
	inBubble(t, "an earlier response carries the later cookies", func(t *testing.T) {
		got := stub.Get(t.Context(), retry.New(stub.NewHost(renews, stub.Status(401, "Set-Cookie", "id=3"))), stub.URL)
		require.Equal(t, 503, got.Status)
		assert.Equal(t, []string{"id=2", "id=3"}, got.Resp.Header["Set-Cookie"])
	})
}

func TestRetryCarriesCookiesAsAJarWould(t *testing.T) {
	const past, future = "; Expires=Mon, 01 Jan 1990 00:00:00 GMT", "; Expires=Fri, 01 Jan 2100 00:00:00 GMT"
	for set, want := range map[string]string{
		"id=2":                    "id=2; lang=en",
		"id=2; Path=/":            "id=2; lang=en",
		"id=2; Path=/items":       "id=2; lang=en",
		"id=2; Path=/items/7":     "id=2; lang=en",
		"id=2; Path=/items/7/":    "id=1; lang=en",
		"id=2; Path=/item":        "id=1; lang=en",
		"id=2; Path=/admin":       "id=1; lang=en",
		"id=2" + future:           "id=2; lang=en",
		"id=2; Max-Age=60" + past: "id=2; lang=en",
		"id=; Max-Age=0":          "lang=en",
		"id=" + past:              "lang=en",
		"other=2":                 "id=1; lang=en",
	} {
		host := stub.NewHost(stub.Status(503, "Set-Cookie", set), ok)
		stub.Get(t.Context(), retry.New(host, noDelay), stub.URL+"/7", "Cookie", "id=1; lang=en")
		assert.Equal(t, want, host.Seen()[1].Header.Get("Cookie"), set)
	}
	host := stub.NewHost(stub.Status(503, "Set-Cookie", "id=2"), ok)
	stub.Get(t.Context(), retry.New(host, noDelay), stub.URL)
	assert.NotContains(t, host.Seen()[1].Header, "Cookie", "the caller may have no jar")
}

func TestWithRetriesOffNetHTTPMayResendASafeRequestTwice(t *testing.T) {
	for tries, stopped := range map[int]bool{3: false, 4: true} {
		loop := stub.Func(func(req *http.Request) (*http.Response, error) {
			_, _ = refused(tries)(req)
			assert.Equal(t, stopped, req.Context().Err() != nil)
			return ok(req)
		})
		stub.Do(retry.New(loop, func(c *retry.Config) { c.Disabled = true }), stub.Request(t.Context(), "POST", stub.URL, "pay", keyed...))
	}
}

func TestRetryAfterATimeoutChangesConnections(t *testing.T) {
	host := stub.NewHost(stub.Reset(), timedOut)
	stub.Get(t.Context(), retry.New(host, noDelay, attempts(5)), stub.URL)
	var fresh []bool
	for _, seen := range host.Seen() {
		fresh = append(fresh, dial.PathOf(seen.Context()).Fresh)
	}
	assert.Equal(t, []bool{false, false, true, true, true}, fresh)
}

func TestConflictAfterATimeoutIsGivenTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := retry.New(stub.NewHost(timedOut, stub.Status(409), ok), noDelay)
		got := stub.Do(rt, stub.Request(t.Context(), "POST", stub.URL, "pay", keyed...))
		assert.Equal(t, 200, got.Status)
		assert.Equal(t, 10*s, got.Took)
	})
}

func TestUnsafeIsTheFirstReasonToWithholdARetry(t *testing.T) {
	rt, events := client(stub.Status(503, "Retry-After", "60"), nil)
	stub.Do(rt, stub.Request(t.Context(), "POST", stub.URL, "pay"))
	assert.Equal(t, []transport.Reason{transport.ReasonUnsafe}, events.Reasons(transport.KindRetryWithheld))
}

func TestRetryThatTimesOutUnsentIsPutDownToTheDeadline(t *testing.T) {
	rt, events := client(comeBack, nil)
	req := stub.Request(t.Context(), "PUT", stub.URL, "content")
	req.GetBody = func() (io.ReadCloser, error) { return nil, os.ErrDeadlineExceeded }
	assert.Equal(t, 503, stub.Do(rt, req).Status)
	assert.Equal(t, []transport.Reason{transport.ReasonDeadline}, events.Reasons(transport.KindRetryWithheld))
}

func TestWhatDoesNotFailOver(t *testing.T) {
	for name, tc := range map[string]struct {
		reply stub.Func
		class transport.Class
	}{
		"a 500":                   {stub.Status(500), transport.Failed},
		"a timeout that is final": {timedOut, transport.Failed},
		"the caller's own fault":  {stub.Fail(io.ErrNoProgress), transport.Abandoned},
		"a quota that is spent":   {stub.Status(429, "Retry-After", "60"), transport.Throttled},
	} {
		inBubble(t, name, func(t *testing.T) {
			host := stub.NewHost(tc.reply)
			rt, _ := client(host, func(p *policy) {
				p.Balance.Endpoints, p.Classify = endpoints, func(*http.Response, error) transport.Class { return tc.class }
			})
			stub.Get(t.Context(), rt, stub.URL)
			assert.Equal(t, 1, host.Count())
		})
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestNoRetryWhileTheUploadIsStillBeingRead(t *testing.T) {
	cause := errors.New("user left")
	for name, tc := range map[string]struct {
		cancelAfter time.Duration
		status      int
		err         error
	}{
		"the response stands":      {time.Hour, 503, nil},
		"unless the caller leaves": {s / 4, 0, cause},
	} {
		inBubble(t, name, func(t *testing.T) {
			ctx, cancel := context.WithCancelCause(t.Context())
			time.AfterFunc(tc.cancelAfter, func() { cancel(cause) })
			req := stub.Request(ctx, "PUT", stub.URL, "x")
			req.ContentLength, req.Body = -1, io.NopCloser(readerFunc(func([]byte) (int, error) {
				time.Sleep(5 * s)
				return 0, io.EOF
			}))
			sends := 0
			got := stub.Do(retry.New(stub.Func(func(req *http.Request) (*http.Response, error) {
				sends++
				go io.Copy(io.Discard, req.Body) //nolint:errcheck // the answer does not wait for it
				synctest.Wait()
				return comeBack(req)
			})), req)
			assert.Equal(t, []any{tc.status, tc.err, 1}, []any{got.Status, got.Err, sends})
			time.Sleep(5 * s)
		})
	}
}

func TestRunOfFailuresLengthensOtherWaitsToo(t *testing.T) {
	for name, tc := range map[string]struct {
		reply stub.Func
		asked time.Duration
	}{
		"a 429 that names no time": {stub.Status(429), 0},
		"a 502 that names one":     {stub.Status(502, "Retry-After", "1"), s},
	} {
		inBubble(t, name, func(t *testing.T) {
			host := stub.NewHost(unavailable)
			rt := retry.New(host, attempts(2))
			for range 8 {
				stub.Do(rt, stub.Request(t.Context(), "POST", stub.URL, ""))
			}
			host.Play(tc.reply)
			var longest time.Duration
			for _, got := range stub.Together(20, func(int) stub.Result { return stub.Get(t.Context(), rt, stub.URL) }) {
				longest = max(longest, got.Took)
			}
			assert.Greater(t, longest, tc.asked+100*ms)
		})
	}
}

func TestIdempotentMustBeOneOfTheSets(t *testing.T) {
	for _, set := range []retry.Idempotence{retry.OnlyReads - 1, retry.AllRequests + 1} {
		cfg := retry.DefaultConfig()
		cfg.Idempotent = set
		assert.ErrorContains(t, cfg.Validate(), "Retry.Idempotent")
	}
}

func TestEmptyKeyDoesNotHideAnother(t *testing.T) {
	for range 100 { // the headers are visited in no fixed order
		req := stub.Request(t.Context(), "POST", stub.URL, "pay", "Idempotency-Key", "k", "X-Idempotency-Key", `""`)
		require.Equal(t, 200, stub.Do(retry.New(stub.NewHost(stub.Reset(), ok), noDelay), req).Status)
	}
}
