package fallback_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

const s = time.Second

// Dates by the clock at the start of a synctest bubble.
const (
	minuteAgo = "Fri, 31 Dec 1999 23:59:00 GMT"
	inAMinute = "Sat, 01 Jan 2000 00:01:00 GMT"
)

var unavailable = stub.Status(503)

type rig struct {
	*fallback.Transport
	host *stub.Host
}

func maxStale(c *fallback.Config) { c.MaxStale = 5 * time.Minute }

// newRig returns a rig with MaxStale set, unless an edit changes that.
func newRig(edits ...func(*fallback.Config)) rig {
	host := stub.NewHost()
	return rig{fallback.New(host, append([]func(*fallback.Config){maxStale}, edits...)...), host}
}

func (r rig) get(reply stub.Func, url string, header ...string) stub.Result {
	r.host.Play(reply)
	return stub.Get(context.Background(), r, url, header...)
}

// covers reports whether a GET for url is answered stale during an outage.
func (r rig) covers(url string, header ...string) bool {
	return fallback.IsStale(r.get(unavailable, url, header...).Resp)
}

func TestStaleAnswerIsWholeAndMarked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		fresh := r.get(stub.Reply(200, "good", "Etag", `"1"`, "Age", "3", "Link", "a", "Link", "b", "Cache-Status", "cdn; hit",
			"Set-Cookie", "s=1", "Connection", "X-Hop", "X-Hop", "1", "Keep-Alive", "5", "RateLimit", "r=1",
			"X-RateLimit-Remaining", "1", "Anthropic-Ratelimit-Tokens-Reset", "1", "Retry-After", "1",
			"X-Rate-Limit-Reset", "1", "X-Shopify-Shop-Api-Call-Limit", "1/40"), stub.URL)
		assert.False(t, fallback.IsStale(fresh.Resp))
		time.Sleep(7 * s)

		got := r.get(unavailable, stub.URL)
		assert.True(t, fallback.IsStale(got.Resp))
		assert.Equal(t, "200 OK", got.Resp.Status)
		assert.Equal(t, "good", got.Content)
		assert.Equal(t, stub.Header("Etag", `"1"`, "Age", "10", "Link", "a", "Link", "b", "Cache-Status", "cdn; hit",
			"Cache-Status", "resilienthttp; fwd=stale; fwd-status=503; ttl=-10"), got.Resp.Header)
		assert.True(t, fallback.IsFallback(got.Resp))
		assert.Equal(t, "HTTP/1.1", got.Resp.Proto)
		assert.Contains(t, r.get(stub.Reset(), stub.URL).Resp.Header["Cache-Status"], "resilienthttp; fwd=stale; detail=no-response; ttl=-10")
		assert.Equal(t, "s=2", r.get(stub.Status(503, "Set-Cookie", "s=2"), stub.URL).Resp.Header.Get("Set-Cookie"), "the failure renewed it")
		assert.False(t, fallback.IsFallback(nil))
	})
}

func TestStaleAnswerCoversOnlyFailures(t *testing.T) {
	for name, tc := range map[string]struct {
		reply stub.Func
		stale bool
	}{
		"500": {stub.Status(500), true}, "429": {stub.Status(429), true}, "a reset": {stub.Reset(), true},
		"any other error": {stub.Fail(io.ErrNoProgress), true},
		"400":             {stub.Status(400), false}, "501": {stub.Status(501), false}, "200": {stub.Status(200), false},
	} {
		r := newRig()
		r.get(stub.Status(200), stub.URL)
		assert.Equal(t, tc.stale, fallback.IsStale(r.get(tc.reply, stub.URL).Resp), name)
	}

	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.get(stub.Status(200), stub.URL)
		r.host.Play(stub.Hang())
		assert.True(t, fallback.IsStale(stub.GetWithin(s, r, stub.URL).Resp), "the caller's deadline")
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(s, cancel)
		assert.ErrorIs(t, stub.Get(ctx, r, stub.URL).Err, context.Canceled)
	})
}

func TestHowLongAnAnswerIsServed(t *testing.T) {
	const cc = "Cache-Control"
	for name, tc := range map[string]struct {
		stored, asked []string
		lasts         time.Duration
	}{
		"MaxStale":                      {nil, nil, 300 * s},
		"MaxStale over a longer leave":  {[]string{cc, "private, max-age=999, stale-if-error=999"}, nil, 300 * s},
		"stale-if-error from freshness": {[]string{cc, `Max-Age="20" , STALE-IF-ERROR=30`, "Age", "10"}, nil, 40 * s},
		"a repeat at its strictest":     {[]string{cc, "stale-if-error=30", cc, "stale-if-error=10"}, nil, 10 * s},
		"the request's max-age":         {nil, []string{cc, "max-age=15"}, 15 * s},
		"the request's stale-if-error":  {nil, []string{cc, "stale-if-error=15"}, 15 * s},
		"no-store beside nonsense":      {[]string{cc, "max-age=abc;No-Store"}, nil, 0},
		"no-cache":                      {[]string{cc, "no-cache"}, nil, 0},
		"must-revalidate":               {[]string{cc, "must-revalidate, stale-if-error=60"}, nil, 0},
		"Vary: *":                       {[]string{"Vary", "Accept, *"}, nil, 0},
		"a list in Age":                 {[]string{cc, "stale-if-error=7210", "Age", "7200, 0"}, nil, 10 * s},
		"two lines of Age":              {[]string{cc, "stale-if-error=7210", "Age", "7200", "Age", "0"}, nil, 10 * s},
		"an old Date":                   {[]string{cc, "stale-if-error=70", "Date", minuteAgo}, nil, 10 * s},
		"an old Date and no limit":      {[]string{"Date", "Mon, 01 Jan 1990 00:00:00 GMT"}, nil, 300 * s},
		"s-maxage":                      {[]string{cc, "max-age=100, S-MaxAge=20, stale-if-error=60"}, nil, 20 * s},
		"proxy-revalidate":              {[]string{cc, "max-age=20, proxy-revalidate"}, nil, 20 * s},
		"fresh with must-revalidate":    {[]string{cc, "max-age=20, must-revalidate"}, nil, 20 * s},
		"fresh by Expires":              {[]string{cc, "stale-if-error=0", "Expires", inAMinute}, nil, 60 * s},
		"the request's max-stale":       {[]string{cc, "max-age=20"}, []string{cc, "max-stale=10"}, 30 * s},
		"the request's bare max-stale":  {nil, []string{cc, "max-stale"}, 300 * s},
		"the request's min-fresh":       {[]string{cc, "max-age=30"}, []string{cc, "min-fresh=10"}, 21 * s},
		"the request's no-store":        {nil, []string{cc, "no-store"}, 0},
		"the request's no-cache":        {nil, []string{cc, "no-cache"}, 0},
		"the request's max-age=0":       {nil, []string{cc, "max-age=0"}, 0},
		"two lines of Expires":          {[]string{cc, "stale-if-error=0", "Expires", inAMinute, "Expires", minuteAgo}, nil, 60 * s},
		"two lines of Date":             {[]string{cc, "stale-if-error=70", "Date", minuteAgo, "Date", inAMinute}, nil, 10 * s},
		"the request's Pragma":          {nil, []string{"Pragma", "No-Cache"}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig()
				r.get(stub.Status(200, tc.stored...), stub.URL)
				if tc.lasts > 0 {
					time.Sleep(tc.lasts - s)
					assert.True(t, r.covers(stub.URL, tc.asked...))
					time.Sleep(s)
				}
				assert.False(t, r.covers(stub.URL, tc.asked...))
			})
		})
	}
}

func TestKey(t *testing.T) {
	r := newRig()
	r.get(stub.Status(200, "Vary", "user-agent"), stub.URL+"?a=1", "X-Tenant", "a", "User-Agent", "one", "Traceparent", "1")

	assert.True(t, r.covers("https://API.test.:443/items?a=1", "X-Tenant", "a", "User-Agent", "one", "X-Request-Id", "2"))
	assert.False(t, r.covers(stub.URL+"?a=1", "X-Tenant", "b", "User-Agent", "one"), "another header value")
	assert.False(t, r.covers(stub.URL+"?a=1", "X-Tenant", "a", "User-Agent", "two"), "a harmless header that Vary names")
	for _, url := range []string{
		"http://api.test/items?a=1", "https://api.test:8443/items?a=1", "https://u:p@api.test/items?a=1", stub.URL + "?a=2",
	} {
		assert.False(t, r.covers(url, "X-Tenant", "a", "User-Agent", "one"), url)
	}
}

type userKey struct{}

func TestCredentialsAddedUnderneathNeedAKeyFunction(t *testing.T) {
	user := func(req *http.Request) string { return req.Context().Value(userKey{}).(string) }
	for name, prepare := range map[string]func(*http.Request) *http.Request{
		"to a clone": func(req *http.Request) *http.Request { return req.Clone(req.Context()) },
		"in place":   func(req *http.Request) *http.Request { return req },
	} {
		for _, key := range []func(*http.Request) string{nil, user} {
			host := stub.NewHost(stub.Status(200), unavailable)
			rt := fallback.New(stub.Func(func(req *http.Request) (*http.Response, error) {
				req = prepare(req)
				req.Header.Set("Authorization", user(req))
				return host.RoundTrip(req)
			}), maxStale, func(c *fallback.Config) { c.Key = key })
			as := func(name string) int {
				return stub.Get(context.WithValue(t.Context(), userKey{}, name), rt, stub.URL).Status
			}

			as("a")
			assert.Equal(t, 503, as("b"), name)
			assert.Equal(t, key != nil, as("a") == 200, name)
		}
	}
}

func TestNewerAnswerReplacesOrRemovesTheOld(t *testing.T) {
	for name, tc := range map[string]struct {
		newer stub.Func
		want  string
	}{
		"the same":       {stub.Reply(200, "abcdef"), "abcdef"},
		"a prefix":       {stub.Reply(200, "abc"), "abc"},
		"a longer one":   {stub.Reply(200, "abcdefgh"), "abcdefgh"},
		"another":        {stub.Reply(200, "abcxyz"), "abcxyz"},
		"an empty one":   {stub.Reply(200, ""), ""},
		"a 304 keeps it": {stub.Reply(304, ""), "abcdef"},
		"a 404":          {stub.Status(404), "down"},
		"a redirect":     {stub.Status(301), "down"},
		"no-store":       {stub.Status(200, "Cache-Control", "no-store"), "down"},
		"over 1 MiB":     {stub.Reply(200, strings.Repeat("x", 1<<20+1)), "down"},
		"over 1 MiB, of unknown length": {
			stub.Stream(func(_ context.Context, w io.Writer) { _, _ = w.Write(make([]byte, 1<<20+1)) }), "down",
		},
	} {
		r := newRig()
		r.get(stub.Reply(200, "abcdef"), stub.URL)
		r.get(tc.newer, stub.URL)
		assert.Equal(t, tc.want, r.get(stub.Reply(503, "down"), stub.URL).Content, name)
	}
}

func TestNewerHeadersReplaceTheOld(t *testing.T) {
	r := newRig()
	for _, values := range [][]string{{"a"}, {"b"}, {"b", "c"}, {"b"}, {"b", "b"}, {"b"}, nil, {"b"}} {
		header := []string{"Etag", "same"}
		for _, value := range values {
			header = append(header, "Link", value)
		}
		r.get(stub.Status(200, header...), stub.URL)
		assert.Equal(t, values, r.get(unavailable, stub.URL).Resp.Header["Link"])
	}
	r.get(stub.Status(200, "Link", "b", "Link", "b"), stub.URL)
	r.get(stub.Status(200, "Link", "b", "Etag", "new"), stub.URL)
	assert.Equal(t, "new", r.get(unavailable, stub.URL).Resp.Header.Get("Etag"))
}

func TestSlowAnswerDoesNotUndoALaterOne(t *testing.T) {
	for name, tc := range map[string]struct {
		method string
		reply  stub.Func
		want   string
	}{
		"a 200": {"GET", stub.Reply(200, "new"), "new"}, "a 404": {"GET", stub.Status(404), "down"}, "a write": {"PUT", stub.Status(200), "down"},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig()
			go r.get(stub.After(2*s, stub.Reply(200, "old")), stub.URL)
			time.Sleep(s)
			r.host.Play(tc.reply)
			stub.Do(r, stub.Request(t.Context(), tc.method, stub.URL, ""))
			time.Sleep(2 * s)
			assert.Equal(t, tc.want, r.get(stub.Reply(503, "down"), stub.URL).Content, name)
		})
	}
}

func TestWriteRemovesItsPathAndThoseAbove(t *testing.T) {
	above := []string{"", "/orders?page=2", "/orders/1/", "/orders/1/cancel"}
	beside := []string{"/orders/2", "/orders/1/cancel/log", "/order"}
	for name, tc := range map[string]struct {
		reply   stub.Func
		removes bool
	}{
		"a success": {stub.Status(200), true}, "a 500": {stub.Status(500), true}, "no answer": {stub.Reset(), true},
		"a 422": {stub.Status(422), false},
	} {
		r := newRig()
		for _, path := range append(above, beside...) {
			r.get(stub.Status(200), "https://api.test"+path)
		}
		r.get(stub.Status(200), "https://other.test/orders")
		r.host.Play(tc.reply)
		stub.Do(r, stub.Request(t.Context(), "POST", "https://api.test/orders/1/cancel?now", ""))

		for _, path := range above {
			assert.Equal(t, !tc.removes, r.covers("https://api.test"+path), "%s: %s", name, path)
		}
		for _, path := range beside {
			assert.True(t, r.covers("https://api.test"+path), "%s: %s", name, path)
		}
		assert.True(t, r.covers("https://other.test/orders"), name)
	}
}

func TestHealthEndpointsGetNoFallback(t *testing.T) {
	r := newRig(func(c *fallback.Config) { c.Respond = fallback.Fixed("text/plain", "fixed") })
	for path, want := range map[string]int{
		"/health": 503, "/HEALTHZ/": 503, "/v1/ping": 503, "/ready": 503, "/actuator/health/db": 503, "/_health": 503,
		"/health.json": 503, "/healthcare": 200, "/health/patients/1": 200, "/live/scores": 200,
	} {
		r.get(stub.Status(200), "https://api.test"+path)
		assert.Equal(t, want, r.get(unavailable, "https://api.test"+path).Status, path)
	}
}

func TestDecoderThatStopsShortOfEOF(t *testing.T) {
	for name, tc := range map[string]struct {
		rest   string
		pause  time.Duration
		stored bool
	}{
		"the end follows":  {"\n", time.Millisecond, true},
		"the stream stays": {"", time.Hour, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig()
			r.host.Play(stub.Stream(func(ctx context.Context, w io.Writer) {
				_, _ = io.WriteString(w, `{"a":1}`)
				stub.Sleep(ctx, tc.pause)
				_, _ = io.WriteString(w, tc.rest)
			}))
			start := time.Now()
			resp, err := r.RoundTrip(stub.Request(t.Context(), "GET", stub.URL, ""))
			require.NoError(t, err)
			require.NoError(t, json.NewDecoder(resp.Body).Decode(new(any)))
			resp.Body.Close()
			assert.LessOrEqual(t, time.Since(start), 25*time.Millisecond, name)
			assert.Equal(t, tc.stored, r.covers(stub.URL), name)
		})
	}
}

func TestFullCacheEvictsWhatWasStoredLongestAgo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		url := func(i int) string { return fmt.Sprint(stub.URL, "/", i) }
		for i := range 70 {
			r.fill(t, url(i))
			r.fill(t, url(0))
			time.Sleep(s)
		}
		// There is room for 63 with their bookkeeping, and the last recording took one of those.
		for i := range 70 {
			assert.Equal(t, i == 0 || i > 8, r.covers(url(i)), url(i))
		}
	})
}

func TestRespond(t *testing.T) {
	var causes []fallback.Cause
	r := newRig(func(c *fallback.Config) {
		c.Respond = func(req *http.Request, cause fallback.Cause) *http.Response {
			causes = append(causes, cause)
			return fallback.Fixed("text/plain", "fixed")(req, cause)
		}
	})
	r.get(stub.Reply(200, "stored"), stub.URL)
	assert.Equal(t, "stored", r.get(unavailable, stub.URL).Content, "the stale copy comes first")

	got := r.get(stub.Fail(io.EOF), stub.URL+"/new")
	assert.Equal(t, "fixed", got.Content)
	assert.Equal(t, "text/plain", got.Resp.Header.Get("Content-Type"))
	assert.False(t, fallback.IsStale(got.Resp))
	assert.True(t, fallback.IsFallback(got.Resp))
	assert.False(t, fallback.IsFallback(r.get(stub.Status(200), stub.URL).Resp))

	r.host.Play(unavailable)
	assert.Equal(t, "Service Unavailable", stub.Do(r, stub.Request(t.Context(), "POST", stub.URL, "pay")).Content, "Fixed covers no write")
	assert.Equal(t, []fallback.Cause{{Err: io.EOF, MayHaveArrived: true}, {Status: 503, MayHaveArrived: true}}, causes)
}

func TestDropWritesCoversNoRead(t *testing.T) {
	rt := fallback.New(unavailable, func(c *fallback.Config) { c.Respond = fallback.DropWrites() })
	assert.Equal(t, 204, stub.Do(rt, stub.Request(t.Context(), "POST", stub.URL, "event")).Status)
	assert.Equal(t, 503, stub.Get(t.Context(), rt, stub.URL).Status)
}

func TestRespondFillsInWhatTheWireWould(t *testing.T) {
	rt := fallback.New(unavailable, func(c *fallback.Config) {
		c.Respond = func(*http.Request, fallback.Cause) *http.Response {
			return &http.Response{Body: io.NopCloser(strings.NewReader("unsized"))}
		}
	})
	assert.EqualValues(t, -1, stub.Get(t.Context(), rt, stub.URL).Resp.ContentLength)

	rt = fallback.New(unavailable, func(c *fallback.Config) { c.Respond = fallback.Fixed("text/plain", "fixed") })
	assert.EqualValues(t, 5, stub.Get(t.Context(), rt, stub.URL).Resp.ContentLength)
	head := stub.Do(rt, stub.Request(t.Context(), "HEAD", stub.URL, ""))
	assert.Equal(t, []any{200, ""}, []any{head.Status, head.Content})
}

func TestWhatGetsNoStaleAnswer(t *testing.T) {
	r := newRig()
	r.get(stub.Status(200), stub.URL, "Cache-Control", "no-store")
	assert.False(t, r.covers(stub.URL), "the request forbade storing")

	r.get(stub.Status(200, "Cache-Status", "resilienthttp; hit; ttl=-9"), stub.URL)
	assert.False(t, r.covers(stub.URL), "the answer was stale itself")

	r.get(stub.Status(200), stub.URL)
	r.host.Play(unavailable)
	assert.Equal(t, 503, stub.Do(r, stub.Request(t.Context(), "HEAD", stub.URL, "")).Status)

	r = newRig(func(c *fallback.Config) { c.Disabled = true })
	r.get(stub.Status(200), stub.URL)
	assert.False(t, r.covers(stub.URL))
}
