package dropin_test

import (
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/retry"
)

func idempotent(p *policy) { p.Retry.Idempotent = retry.PutAndDelete }

func TestPutOrDeleteThatMayHaveTakenEffectIsNotResent(t *testing.T) {
	const envoyPage = "upstream connect error or disconnect/reset before headers. reset reason: connection termination"
	for name, ending := range map[string]http.HandlerFunc{
		"the answer is lost":      drop,
		"500":                     reply(500, "oops"),
		"502":                     reply(502, "bad gateway"),
		"504":                     reply(504, "gateway timeout"),
		"a plain 503":             reply(503, "busy"),
		"408":                     reply(408, "timeout"),
		"a 408 with Retry-After":  reply(408, "timeout", "Retry-After", "1"),
		"Envoy's own 503":         reply(503, "", "Retry-After", "1", "Server", "istio-Envoy"),
		"Envoy's 503 via a CDN":   reply(503, envoyPage, "Retry-After", "1", "Server", "cdn"),
		"a 503 with Proxy-Status": reply(503, "", "Retry-After", "1", "Proxy-Status", "edge; error=connection_terminated"),
	} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, p protocol) {
				s := serve(t, p)
				for _, method := range []string{http.MethodPut, http.MethodDelete} {
					var got [2]stub.Result
					for i, rt := range []http.RoundTripper{s.plain, s.ours()} {
						warm(t, s, rt, ending, reply(200, "twice"))
						got[i] = call(t, rt, method, s.url, "fire")
						assert.Equal(t, 1, s.count(), method)
					}
					assert.Equal(t, []any{got[0].Status, got[0].Content}, []any{got[1].Status, got[1].Content})
				}
			})
		})
	}
}

func TestPutOrDeleteThatTheHostDeclinedIsResent(t *testing.T) {
	for name, refusal := range map[string]stub.Func{
		"429": stub.Status(429), "a 503 with Retry-After": stub.Status(503, "Retry-After", "1"),
		"a 503 that Envoy passed on": stub.Status(503, "Retry-After", "1", "Server", "envoy", "X-Envoy-Upstream-Service-Time", "2"),
	} {
		bubble(t, name, func(t *testing.T) {
			for method, want := range map[string]int{"PUT": 200, "DELETE": 200, "POST": 0, "PATCH": 0} {
				got := call(t, resilienthttp.New(stub.NewHost(refusal, stub.Status(200))), method, stub.URL, "content")
				assert.Equal(t, want == 200, got.Status == 200, method)
			}
		})
	}
}

func TestIdempotentWritesAreResent(t *testing.T) {
	for set, want := range map[retry.Idempotence][]string{
		retry.OnlyReads: nil, retry.PutAndDelete: {"PUT", "DELETE"}, retry.AllRequests: {"PUT", "DELETE", "POST"},
	} {
		bubble(t, set.String(), func(t *testing.T) {
			var resent []string
			for _, method := range []string{"PUT", "DELETE", "POST"} {
				rt := tuned(stub.NewHost(stub.Reset(), stub.Status(200)), func(p *policy) { p.Retry.Idempotent = set })
				if call(t, rt, method, stub.URL, "content").Status == 200 {
					resent = append(resent, method)
				}
			}
			assert.Equal(t, want, resent)
		})
	}
}

func TestSlowWriteIsNotCutForARetry(t *testing.T) {
	for name, header := range map[string][]string{"PUT": nil, "POST": {key, "k"}} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, p protocol) {
				s := serve(t, p, after(25*time.Second, reply(200, "done")), reply(409, "still running"))
				got := stub.Do(tuned(s.base(), idempotent), stub.Request(within(t, 80*time.Second), name, s.url, "v1", header...))
				assertAnswer(t, got, 200, "done")
				assert.Equal(t, 25*time.Second, got.Took)
				assert.Equal(t, 1, s.count())
			})
		})
	}
}

func TestRepeatNeverMakesTheResultWorse(t *testing.T) {
	for name, row := range map[string]struct {
		method       string
		first        stub.Func
		repeat, want int // 0 is the first attempt's error
	}{
		"a DELETE gets a 404 against itself":  {"DELETE", stub.Reset(), 404, 0},
		"a PUT conflicts with itself":         {"PUT", stub.Status(504), 409, 504},
		"a GET's nonce is spent":              {"GET", stub.Status(503), 401, 503},
		"a GET's one-time link is spent":      {"GET", stub.Reset(), 410, 0},
		"a GET finds nothing, which is true":  {"GET", stub.Reset(), 404, 404},
		"a declined DELETE deleted nothing":   {"DELETE", stub.Status(429), 404, 404},
		"a plain 503 may hide a DELETE":       {"DELETE", stub.Status(503), 404, 503},
		"a 402 is no effect of the first try": {"PUT", stub.Reset(), 402, 402},
	} {
		bubble(t, name, func(t *testing.T) {
			got := call(t, tuned(stub.NewHost(row.first, stub.Status(row.repeat)), idempotent), row.method, stub.URL, "")
			if row.want == 0 {
				assert.ErrorIs(t, got.Err, syscall.ECONNRESET)
			} else {
				assertAnswer(t, got, row.want, http.StatusText(row.want))
			}
		})
	}
	bubble(t, "no stale answer covers a denial that may be true", func(t *testing.T) {
		host := stub.NewHost(stub.Reply(200, "secret"), stub.Status(503), stub.Status(403))
		rt := tuned(host, func(p *policy) { p.Fallback.MaxStale = time.Minute })
		get(t, rt, stub.URL)
		assert.Equal(t, 503, get(t, rt, stub.URL).Status)
	})
}

// session renews its cookie on every answer, and accepts only the latest. It
// plays a script of statuses, in which 0 is a reset connection.
func session(statuses ...int) stub.Func {
	var latest int
	return func(req *http.Request) (*http.Response, error) {
		status := http.StatusOK
		if len(statuses) > 0 {
			status, statuses = statuses[0], statuses[1:]
		}
		if status == 0 {
			return stub.Reset()(req)
		}
		if cookie, err := req.Cookie("id"); latest > 0 && (err != nil || cookie.Value != strconv.Itoa(latest)) {
			return stub.Status(401)(req)
		}
		latest++
		if status == http.StatusNoContent {
			latest--
			return stub.Status(status)(req)
		}
		return stub.Status(status, "Set-Cookie", fmt.Sprintf("id=%d; Path=/", latest))(req)
	}
}

func TestCookieOfADiscardedResponseIsNotLost(t *testing.T) {
	for name, row := range map[string]struct {
		script []int
		edit   func(*policy)
		want   int
	}{
		"the retry succeeds":        {[]int{200, 503}, nil, 200},
		"the retry sets no cookie":  {[]int{200, 503, 204}, nil, 204},
		"every attempt fails":       {[]int{200, 503, 503, 503}, nil, 503},
		"the retries get no answer": {[]int{200, 503, 0, 0}, nil, 503},
		"a fallback answers": {[]int{200, 503, 503, 503}, func(p *policy) {
			p.Fallback.Respond = fallback.Fixed("text/plain", "fixed")
		}, 200},
	} {
		bubble(t, name, func(t *testing.T) {
			jar, _ := cookiejar.New(nil)
			client := throughClient(&http.Client{Transport: tuned(session(row.script...), row.edit), Jar: jar})
			get(t, client, stub.URL)
			assert.Equal(t, row.want, get(t, client, stub.URL).Status)
			assertAnswer(t, get(t, client, stub.URL), 200, "OK")
		})
	}
}
