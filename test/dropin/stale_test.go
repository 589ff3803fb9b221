package dropin_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/cookiejar"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

const (
	order   = "https://api.test/orders/1"
	healthy = "https://api.test/other"
)

func maxStale(p *policy) { p.Fallback.MaxStale = 5 * time.Minute }

// primed returns a client that has stored "old" for each of urls, and its host.
func primed(t *testing.T, urls ...string) (http.RoundTripper, *stub.Host) {
	host := stub.NewHost(stub.Reply(200, "old"))
	rt := tuned(host, maxStale)
	for _, url := range urls {
		assertAnswer(t, get(t, rt, url), 200, "old")
	}
	return rt, host
}

// inOutage returns what a GET gets once host is down.
func inOutage(t *testing.T, rt http.RoundTripper, host *stub.Host, url string, header ...string) stub.Result {
	host.Play(stub.Status(503))
	return get(t, rt, url, header...)
}

func assertStale(t *testing.T, got stub.Result, content string) {
	t.Helper()
	assertAnswer(t, got, 200, content)
	assert.True(t, fallback.IsStale(got.Resp))
}

func assertFailure(t *testing.T, got stub.Result, about ...any) {
	t.Helper()
	assert.True(t, got.Err != nil || got.Status == 503, "got %d %q %v", got.Status, got.Content, about)
}

func TestPartialAnswerIsNotServed(t *testing.T) {
	for name, partial := range map[string]http.HandlerFunc{
		"a 206":                     reply(206, "half", "Content-Range", "bytes 0-3/8"),
		"short of its length":       flushed(reply(200, "half", "Content-Length", "8"), drop),
		"cut between chunks":        flushed(reply(200, "half"), drop),
		"cut after some JSON":       flushed(reply(200, `{"a":1}`), drop),
		"stalled":                   flushed(reply(200, "half"), hang),
		"bad gzip":                  reply(200, "\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff", "Content-Encoding", "gzip"),
		"with a trailer to be lost": flushed(reply(200, "half", http.TrailerPrefix+"Grpc-Status", "13")),
	} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, p protocol) {
				s := serve(t, p, partial, reply(503, "down"))
				rt := tuned(s.plain, maxStale)
				get(t, rt, s.url)
				assertAnswer(t, get(t, rt, s.url), 503, "down")
			})
		})
	}
}

func TestAnswerReadByAJSONDecoderIsServedOnlyIfWhole(t *testing.T) {
	const first = `{"id":1}`
	for name, row := range map[string]struct {
		answer http.HandlerFunc
		served string
	}{
		"of known length":     {reply(200, first), first},
		"chunked":             {flushed(reply(200, first), after(time.Millisecond, write(""))), first},
		"with a late newline": {flushed(reply(200, first), after(time.Millisecond, write("\n"))), first + "\n"},
		"with more to come":   {flushed(reply(200, first), after(time.Second, write(first))), ""},
		"cut after the first": {flushed(reply(200, first), after(time.Millisecond, drop)), ""},
	} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, p protocol) {
				s := serve(t, p, row.answer, reply(503, "down"))
				rt, start := tuned(s.plain, maxStale), time.Now()
				resp := open(t, rt, s.url)
				require.NoError(t, json.NewDecoder(resp.Body).Decode(new(any)))
				resp.Body.Close()
				assert.LessOrEqual(t, time.Since(start), 25*time.Millisecond)

				if got := get(t, rt, s.url); row.served == "" {
					assertFailure(t, got)
				} else {
					assertStale(t, got, row.served)
				}
			})
		})
	}
}

func TestStaleAnswerNeverCrossesCallers(t *testing.T) {
	inHeader := func(name string) func(*http.Request, string) {
		return func(r *http.Request, who string) { r.Header[name] = []string{who} }
	}
	for name, sign := range map[string]func(r *http.Request, who string){
		"a token":                inHeader("Authorization"),
		"a cookie":               inHeader("Cookie"),
		"an API key":             inHeader("X-Api-Key"),
		"a tenant":               inHeader("X-Tenant"),
		"a header in lower case": inHeader("authorization"),
		"baggage":                inHeader("Baggage"),
		"a header named by Vary": inHeader("User-Agent"),
		"a second cookie line":   func(r *http.Request, who string) { r.Header["Cookie"] = []string{"lang=en", who} },
		"userinfo":               func(r *http.Request, who string) { r.URL, _ = r.URL.Parse("//me:" + who + "@api.test/orders/1") },
		"the query":              func(r *http.Request, who string) { r.URL.RawQuery = "token=" + who },
		"Host":                   func(r *http.Request, who string) { r.Host = who + ".test" },
		"a body":                 nil,
	} {
		bubble(t, name, func(t *testing.T) {
			host := stub.NewHost(stub.Reply(200, "for ann", "Vary", "accept, user-agent"))
			rt := tuned(host, maxStale)
			as := func(who string) stub.Result {
				if sign == nil {
					return call(t, rt, http.MethodGet, order, who)
				}
				req := stub.Request(t.Context(), http.MethodGet, order, "")
				sign(req, who)
				return stub.Do(rt, req)
			}
			as("ann")
			host.Play(stub.Status(503))
			assertFailure(t, as("bob"))
			assertFailure(t, as("Ann"))
			assertFailure(t, get(t, rt, order))
			if sign != nil {
				assertStale(t, as("ann"), "for ann")
			}
		})
	}
	bubble(t, "a cookie jar", func(t *testing.T) {
		host := stub.NewHost(stub.Reply(200, "", "Set-Cookie", "id=ann"), stub.Reply(200, "for ann"), stub.Status(503))
		rt := tuned(host, maxStale)
		jar, _ := cookiejar.New(nil)
		ann := throughClient(&http.Client{Transport: rt, Jar: jar})
		get(t, ann, "https://api.test/login")
		get(t, ann, order)
		assertFailure(t, get(t, rt, order))
		assertStale(t, get(t, ann, order), "for ann")
	})
}

func TestCredentialsAddedUnderneathKeepAnAnswerOutOfTheCache(t *testing.T) {
	type user struct{}
	as := func(t *testing.T, rt http.RoundTripper, who string) stub.Result {
		return stub.Get(context.WithValue(t.Context(), user{}, who), rt, order)
	}
	signing := func(next http.RoundTripper, prepare func(*http.Request) *http.Request) stub.Func {
		return func(req *http.Request) (*http.Response, error) {
			req = prepare(req)
			req.Header.Set("Authorization", req.Context().Value(user{}).(string))
			return next.RoundTrip(req)
		}
	}
	clone := func(r *http.Request) *http.Request { return r.Clone(r.Context()) }
	for name, prepare := range map[string]func(*http.Request) *http.Request{
		"to a copy": clone,
		"in place":  func(r *http.Request) *http.Request { return r },
	} {
		bubble(t, name, func(t *testing.T) {
			rt := tuned(signing(stub.NewHost(stub.Reply(200, "for ann"), stub.Status(503)), prepare), maxStale)
			assertAnswer(t, as(t, rt, "ann"), 200, "for ann")
			assertFailure(t, as(t, rt, "bob"))
		})
	}
	bubble(t, "by a transport around another of ours", func(t *testing.T) {
		inner := tuned(signing(stub.NewHost(stub.Reply(200, "for ann"), stub.Status(503)), clone), maxStale)
		rt := tuned(inner, maxStale)
		assertAnswer(t, as(t, rt, "ann"), 200, "for ann")
		assertFailure(t, as(t, rt, "bob"))
	})
	bubble(t, "unless Key says whose it is", func(t *testing.T) {
		rt := tuned(signing(stub.NewHost(stub.Reply(200, "for ann"), stub.Status(503)), clone), func(p *policy) {
			maxStale(p)
			p.Fallback.Key = func(r *http.Request) string { return r.Context().Value(user{}).(string) }
		})
		as(t, rt, "ann")
		assertFailure(t, as(t, rt, "bob"))
		assertStale(t, as(t, rt, "ann"), "for ann")
	})
}

func TestNewerWordFromTheHostRemovesTheStaleAnswer(t *testing.T) {
	for name, word := range map[string]stub.Func{
		"301": stub.Status(301), "307": stub.Status(307), "401": stub.Status(401), "403": stub.Status(403),
		"404": stub.Status(404), "410": stub.Status(410), "451": stub.Status(451), "204": stub.Reply(204, ""),
		"a 200 with no-store":     stub.Reply(200, "new", "Cache-Control", "max-age=x, No-Store"),
		"a 200 that is too large": stub.Reply(200, strings.Repeat("x", 1<<20+1)),
	} {
		bubble(t, name, func(t *testing.T) {
			rt, host := primed(t, order, healthy)
			host.Play(word)
			assert.False(t, fallback.IsStale(get(t, rt, order).Resp))
			assertFailure(t, inOutage(t, rt, host, order))
			assertStale(t, get(t, rt, healthy), "old")
		})
	}
}

func TestWriteRemovesWhatItMayHaveOutdated(t *testing.T) {
	for name, row := range map[string]struct {
		method, url string
		answer      stub.Func
	}{
		"a DELETE":                   {"DELETE", order, stub.Status(200)},
		"a POST below it":            {"POST", order + "/cancel", stub.Status(200)},
		"a write with a query":       {"PATCH", order + "?force", stub.Status(200)},
		"a trailing slash":           {"PUT", order + "/", stub.Status(200)},
		"another spelling":           {"PUT", "https://API.test.:443/orders/%31", stub.Status(200)},
		"an unknown method":          {"MOVE", order, stub.Status(200)},
		"a write that redirects":     {"POST", order, stub.Status(303)},
		"a write answered 500":       {"POST", order, stub.Status(500)},
		"a write answered 408":       {"POST", order, stub.Status(408)},
		"a write answered 503":       {"PUT", order, stub.Status(503)},
		"a write with no answer":     {"POST", order, stub.Reset()},
		"a DELETE that finds it out": {"DELETE", order, stub.Status(404)},
	} {
		bubble(t, name, func(t *testing.T) {
			outdated := []string{order, order + "?expand=items", "https://api.test/orders?page=1"}
			rt, host := primed(t, append(outdated, order+"0")...)
			host.Play(row.answer)
			call(t, rt, row.method, row.url, "", "Authorization", "another caller")
			for _, url := range outdated {
				assertFailure(t, inOutage(t, rt, host, url), url)
			}
			assertStale(t, get(t, rt, order+"0"), "old")
		})
	}
}

func TestHealthCheckSeesTheOutage(t *testing.T) {
	for _, path := range []string{
		"healthz", "health", "HEALTHZ/", "health?full=1", "api/v1/health", "actuator/health/liveness", "-/ready",
		"_ping", "ping", "readyz", "livez/etcd", "_cluster/health", "health.json", "api/healthCheck",
	} {
		bubble(t, path, func(t *testing.T) {
			url := "https://api.test/" + path
			host := stub.NewHost(stub.Status(200))
			rt := tuned(host, func(p *policy) {
				maxStale(p)
				p.Fallback.Respond = fallback.Fixed("text/plain", "fixed")
			})
			get(t, rt, url)
			assertFailure(t, inOutage(t, rt, host, url))
		})
	}
}

func TestSlowReadDoesNotBringBackAnOldValue(t *testing.T) {
	slowHeaders := stub.After(time.Second, stub.Reply(200, "old"))
	slowBody := stub.Stream(func(ctx context.Context, w io.Writer) {
		stub.Sleep(ctx, time.Second)
		_, _ = io.WriteString(w, "old")
	})
	for slowness, slow := range map[string]stub.Func{"slow headers": slowHeaders, "a slow body": slowBody} {
		for name, row := range map[string]struct {
			method string
			answer stub.Func
		}{
			"a PUT": {"PUT", stub.Status(200)}, "a 404": {"GET", stub.Status(404)}, "a newer answer": {"GET", stub.Reply(200, "new")},
		} {
			bubble(t, slowness+" overtaken by "+name, func(t *testing.T) {
				host := stub.NewHost(slow, row.answer)
				rt := tuned(host, maxStale)
				time.AfterFunc(time.Millisecond, func() { call(t, rt, row.method, order, "") })
				assertAnswer(t, get(t, rt, order), 200, "old")
				assert.NotEqual(t, "old", inOutage(t, rt, host, order).Content)
			})
		}
	}
}

func TestCallerCannotEditTheStoredCopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := tuned(stub.NewHost(stub.Reply(200, "content", "X-Kept", "yes"), stub.Status(503)), maxStale)
		for range 3 { // the fresh answer, then stale ones
			resp := open(t, rt, order)
			require.Equal(t, []string{"yes"}, resp.Header["X-Kept"])
			require.Empty(t, resp.Header["X-Added"])
			resp.Header["X-Kept"][0] = "edited"
			resp.Header.Set("X-Added", "edited")

			content, err := io.ReadAll(resp.Body)
			require.NoError(t, err)
			require.Equal(t, "content", string(content))
			clear(content)
			resp.Body.Close()
		}
	})
}

func TestStaleAnswerIsMarkedAndExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Reply(200, "old", "Set-Cookie", "id=1", "X-RateLimit-Remaining", "9", "ETag", `"v1"`))
		rt := tuned(host, maxStale)
		assert.False(t, fallback.IsStale(get(t, rt, order).Resp))
		time.Sleep(4 * time.Minute)

		got := inOutage(t, rt, host, order)
		assertStale(t, got, "old")
		assert.Equal(t, stub.Header("ETag", `"v1"`, "Age", "240", "Cache-Status", "resilienthttp; fwd=stale; fwd-status=503; ttl=-240"), got.Resp.Header)
		time.Sleep(time.Minute)
		assertFailure(t, get(t, rt, order))
	})
}

func TestStaleAnswerIsNotServedToACallerWhoRulesItOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt, host := primed(t, order)
		for _, header := range [][]string{
			{"Cache-Control", "no-cache"}, {"Cache-Control", "No-Store"}, {"Cache-Control", "max-age=0"}, {"Pragma", "no-cache"},
		} {
			assertFailure(t, inOutage(t, rt, host, order, header...), header)
		}
		assertFailure(t, stub.Get(resilienthttp.WithoutFallback(t.Context()), rt, order))
		assertStale(t, get(t, rt, order), "old")
	})
}
