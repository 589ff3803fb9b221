package bodies

import (
	"context"
	"io"
	"math"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

const (
	monday  = "Mon, 04 Jan 2027 10:00:00 GMT"
	tuesday = "Tue, 05 Jan 2027 10:00:00 GMT"
)

func decoded(resp *http.Response) { resp.Uncompressed, resp.ContentLength = true, -1 }

func TestABrokenBodyGoesOn(t *testing.T) {
	for name, c := range map[string]struct {
		first, second stub.Func
		header        []string
		span, ifRange string
	}{
		"cut before its first byte": {first: cutAt(0, tagged), second: tagged},
		"decompressed, and unread":  {first: cutAt(0, edited(tagged, decoded)), second: edited(tagged, decoded)},
		"cut halfway":               {cutAt(5, tagged), rest(), nil, "bytes=5-10", `"v1"`},
		"stalled halfway":           {stallAt(5, tagged), rest(), nil, "bytes=5-10", `"v1"`},
		"of unknown length":         {cutAt(5, edited(tagged, unsized)), rest(), nil, "bytes=5-", `"v1"`},
		"with an old date alone": {
			cutAt(5, stub.Reply(200, text, "Last-Modified", monday, "Date", tuesday)),
			stub.Reply(206, text[5:], "Last-Modified", monday, "Content-Range", "Bytes 5-10/11"), nil, "bytes=5-10", monday,
		},
		"its rest of unknown length": {cutAt(5, tagged), edited(rest(), unsized), nil, "bytes=5-10", `"v1"`},
		"compressed beforehand": {
			cutAt(5, stub.Reply(200, text, "ETag", `"v1"`, "Content-Encoding", "gzip")), rest("Content-Encoding", "gzip"), nil, "bytes=5-10", `"v1"`,
		},
		"with a cookie that stays": {cutAt(5, tagged), rest(), []string{"Cookie", "session=1"}, "bytes=5-10", `"v1"`},
		"with a first cookie":      {cutAt(5, stub.Reply(200, text, "ETag", `"v1"`, "Set-Cookie", "session=1")), rest(), nil, "bytes=5-10", `"v1"`},
		"unread, with a date alone": {
			cutAt(0, stub.Reply(200, text, "Last-Modified", monday, "Date", tuesday)),
			stub.Reply(200, text, "Last-Modified", monday), nil, "bytes=0-10", monday,
		},
		"within the caller's range": {
			cutAt(5, stub.Reply(206, text, "ETag", `"v1"`, "Content-Range", "bytes 89-99/100")),
			stub.Reply(206, text[5:], "ETag", `"v1"`, "Content-Range", "bytes 94-99/100"), []string{"Range", "bytes=-11"}, "bytes=94-99", `"v1"`,
		},
	} {
		inBubble(t, name, func(t *testing.T) {
			host := stub.NewHost(c.first, c.second)
			rt, events := client(host)
			req := stub.Request(t.Context(), "GET", stub.URL, "", c.header...)
			got := stub.Do(rt, req)
			require.NoError(t, got.Err)
			assert.Equal(t, text, got.Content)
			assert.Equal(t, c.span, host.Seen()[1].Header.Get("Range"))
			assert.Equal(t, c.ifRange, host.Seen()[1].Header.Get("If-Range"))
			assert.Equal(t, stub.Header(c.header...), req.Header)
			assert.Len(t, events.Of(transport.KindCall), 1)
		})
	}
}

func TestInDoubtTheReaderGetsTheFirstError(t *testing.T) {
	part := func(tag, span string) stub.Func { return stub.Reply(206, "WORLD!", "ETag", tag, "Content-Range", span) }
	for name, second := range map[string]stub.Func{
		"a new version":       stub.Reply(200, "HELLO WORLD", "ETag", `"v2"`),
		"no ranges":           tagged,
		"If-Range ignored":    part(`"v2"`, "bytes 5-10/11"),
		"no tag":              part("", "bytes 5-10/11"),
		"a weak tag":          part(`W/"v1"`, "bytes 5-10/11"),
		"another start":       part(`"v1"`, "bytes 4-9/11"),
		"an earlier start":    stub.Reply(206, "O WORLD", "ETag", `"v1"`, "Content-Range", "bytes 4-10/11"),
		"a later start":       stub.Reply(206, "WORLD", "ETag", `"v1"`, "Content-Range", "bytes 6-10/11"),
		"a stream":            rest("Content-Type", "text/event-stream"),
		"an earlier end":      stub.Reply(206, "WORLD", "ETag", `"v1"`, "Content-Range", "bytes 5-9/11"),
		"another unit":        part(`"v1"`, "5-10/11"),
		"a decompressed part": edited(rest(), decoded),
		"another size":        part(`"v1"`, "bytes 5-10/12"),
		"an unknown size":     part(`"v1"`, "bytes 5-10/*"),
		"another encoding":    rest("Content-Encoding", "gzip"),
		"a refusal":           stub.Status(403),
		"an outage":           stub.Reset(),
		"no progress":         stallAt(0, rest()),
		"more than it says":   edited(stub.Reply(206, text, "ETag", `"v1"`, "Content-Range", "bytes 5-10/11"), unsized),
	} {
		inBubble(t, name, func(t *testing.T) {
			host := stub.NewHost(cutAt(5, tagged), second)
			rt, _ := client(host, func(p *policy) { p.Fallback.Respond = fallback.Fixed("text/plain", "fallback") })
			got := stub.Get(t.Context(), rt, stub.URL)
			assert.Equal(t, io.ErrUnexpectedEOF, got.Err)
			assert.Equal(t, "hello", got.Content)
			assert.InDelta(t, 3, host.Count(), 1)
		})
	}
	rt, events := client(stub.NewHost(cutAt(0, tagged), stub.Reply(200, text, "ETag", `"v2"`)))
	assert.Equal(t, io.ErrUnexpectedEOF, stub.Get(t.Context(), rt, stub.URL).Err, "the caller holds the old headers")
	assert.Equal(t, []transport.Reason{transport.ReasonChanged}, events.Reasons(transport.KindResume))

	rt, events = client(stub.NewHost(cutAt(5, tagged), stub.Status(503, "Retry-After", "3600")))
	stub.Get(t.Context(), rt, stub.URL)
	assert.Equal(t, []transport.Reason{transport.ReasonError}, events.Reasons(transport.KindResume))
}

func TestAPartThatEndsEarlyIsFollowedByAnother(t *testing.T) {
	short := edited(stub.Reply(206, text[5:7], "ETag", `"v1"`, "Content-Range", "bytes 5-10/11"), unsized)
	last := stub.Reply(206, text[7:], "ETag", `"v1"`, "Content-Range", "bytes 7-10/11")
	for _, second := range []stub.Func{short, cutAt(2, rest())} {
		rt, _ := client(stub.NewHost(cutAt(5, tagged), second, last), func(p *policy) { p.Timeout.Disabled, p.Breaker.Disabled = true, true })
		assert.Equal(t, text, stub.Get(t.Context(), rt, stub.URL).Content)
	}
}

func TestWhatIsNeverResumed(t *testing.T) {
	for name, c := range map[string]struct {
		reply        stub.Func
		method, path string
		edit         func(*policy)
		attempts     int
	}{
		"no validator":          {reply: plain},
		"a weak tag":            {reply: stub.Reply(200, text, "ETag", `W/"v1"`, "Last-Modified", monday, "Date", tuesday)},
		"a fresh date":          {reply: stub.Reply(200, text, "Last-Modified", monday, "Date", monday)},
		"a decompressed body":   {reply: edited(tagged, decoded)},
		"compressed on the fly": {reply: edited(stub.Reply(200, text, "ETag", `"v1"`, "Content-Encoding", "gzip"), unsized)},
		"several ranges":        {reply: stub.Reply(206, text, "ETag", `"v1"`, "Content-Type", "multipart/byteranges")},
		"a date and no Date":    {reply: stub.Reply(200, text, "Last-Modified", monday)},
		"a date of nonsense":    {reply: stub.Reply(200, text, "Last-Modified", "long ago", "Date", tuesday)},
		"a tag with no end":     {reply: stub.Reply(200, text, "ETag", `"v1`, "Date", tuesday)},
		"a range past the end":  {reply: stub.Reply(206, text, "ETag", `"v1"`, "Content-Range", "bytes 0-10/8")},
		"a range of nonsense":   {reply: stub.Reply(206, text, "ETag", `"v1"`, "Content-Range", "bytes x-10/11")},
		"trailers":              {reply: edited(tagged, func(r *http.Response) { r.Trailer = http.Header{"Digest": nil} })},
		"a renewed cookie":      {reply: stub.Reply(200, text, "ETag", `"v1"`, "Set-Cookie", "session=2")},
		"a 404":                 {reply: stub.Reply(404, text, "ETag", `"v1"`)},
		"a stream":              {reply: stub.Reply(200, text, "ETag", `"v1"`, "Content-Type", "application/x-ndjson")},
		"a long poll":           {reply: tagged, path: "?wait=5s"},
		"a watch":               {reply: tagged, path: "/watch"},
		"a POST":                {reply: tagged, method: "POST"},
		"switched off":          {reply: tagged, edit: func(p *policy) { p.Resume.Disabled = true }},
		"retries switched off":  {reply: tagged, edit: func(p *policy) { p.Retry.Disabled = true }},
		"one attempt":           {reply: tagged, attempts: 1},
	} {
		t.Run(name, func(t *testing.T) {
			host, ctx := stub.NewHost(cutAt(5, c.reply)), t.Context()
			if c.attempts > 0 {
				ctx = resilienthttp.WithMaxAttempts(ctx, c.attempts)
			}
			rt, _ := client(host, c.edit)
			assert.Equal(t, io.ErrUnexpectedEOF, stub.Do(rt, stub.Request(ctx, c.method, stub.URL+c.path, "", "Cookie", "session=1")).Err)
			assert.Equal(t, 1, host.Count())
		})
	}
}

func TestResumingPaysTheLimiterAndTheBudgetButOpensNoBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(cutAt(1, func(req *http.Request) (*http.Response, error) { return serveInMemory(req, 1000), nil }))
		rt, events := client(host, classic, func(p *policy) {
			p.Limiter.Rate, p.Limiter.Burst, p.Limiter.MaxWait, p.Bulkhead.MaxConcurrent = 100, 1, time.Second, 1
		})
		got := stub.Get(t.Context(), rt, stub.URL)
		assert.Equal(t, io.ErrUnexpectedEOF, got.Err)
		assert.InDelta(t, 125, len(got.Content), 10, "100, and what is earned meanwhile")
		assert.GreaterOrEqual(t, got.Took, time.Second)
		assert.Contains(t, events.Reasons(transport.KindResume), transport.ReasonBudget)
		assert.False(t, opened(events))
	})
}

func TestCloseAndCancelEndAResumeAtOnce(t *testing.T) {
	for name, second := range map[string]stub.Func{"waiting for headers": stub.Hang(), "reading": stallAt(1, rest())} {
		for _, how := range []string{"close", "cancel"} {
			inBubble(t, name+"/"+how, func(t *testing.T) {
				rt, events := client(stub.NewHost(cutAt(5, tagged), second))
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				resp, err := rt.RoundTrip(stub.Request(ctx, "GET", stub.URL, ""))
				require.NoError(t, err)
				start := time.Now()
				time.AfterFunc(time.Millisecond, map[string]func(){"close": func() { resp.Body.Close() }, "cancel": cancel}[how])
				_, err = io.ReadAll(resp.Body)
				assert.ErrorIs(t, err, context.Canceled)
				assert.Equal(t, time.Millisecond, time.Since(start))
				assert.Len(t, events.Of(transport.KindBodyFailure), 1)
			})
		}
	}
}

func TestAResumedBodyIsStoredWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt, _ := client(stub.NewHost(cutAt(5, tagged), rest(), stub.Reset()), func(p *policy) { p.Fallback.MaxStale = time.Minute })
		require.NoError(t, stub.Get(t.Context(), rt, stub.URL).Err)
		got := stub.Get(t.Context(), rt, stub.URL)
		assert.True(t, fallback.IsStale(got.Resp))
		assert.Equal(t, text, got.Content)
	})
}

func TestASmallAnswerPaysNoAllocationForResume(t *testing.T) {
	least := func(disabled bool) float64 { // of many runs, since the race detector empties pools at random
		rt := resilienthttp.New(tagged, resilienthttp.WithDefault(func(p *policy) { p.Resume.Disabled = disabled }))
		fewest := math.Inf(1)
		for range 100 {
			fewest = min(fewest, testing.AllocsPerRun(1, func() { stub.Get(t.Context(), rt, stub.URL) }))
		}
		return fewest
	}
	assert.LessOrEqual(t, least(false), least(true))
}

func TestTheRestIsAskedForByOurRangeAlone(t *testing.T) {
	host := stub.NewHost(cutAt(5, tagged), rest())
	rt, _ := client(host)
	req := stub.Request(t.Context(), "GET", stub.URL, "")
	req.Header = http.Header{"range": {"bytes=0-"}, "if-range": {`"v0"`}}
	assert.Equal(t, text, stub.Do(rt, req).Content)
	assert.Equal(t, stub.Header("Range", "bytes=5-10", "If-Range", `"v1"`), host.Seen()[1].Header)
}

func TestAGetWithABodyIsNotResumed(t *testing.T) {
	rt, events := client(stub.NewHost(cutAt(5, tagged), rest()))
	assert.Equal(t, io.ErrUnexpectedEOF, stub.Do(rt, stub.Request(t.Context(), "GET", stub.URL, "query")).Err)
	assert.Empty(t, events.Of(transport.KindResume))
}

func TestEveryPartOfADownloadIsClosed(t *testing.T) {
	last := stub.Reply(206, text[7:], "ETag", `"v1"`, "Content-Range", "bytes 7-10/11")
	for _, closes := range []bool{false, true} {
		var open atomic.Int64
		rt, _ := client(counted(&open, stub.NewHost(cutAt(5, tagged), cutAt(2, rest()), last).RoundTrip))
		resp, err := rt.RoundTrip(stub.Request(t.Context(), "GET", stub.URL, ""))
		require.NoError(t, err)
		_, err = io.ReadFull(resp.Body, make([]byte, 9))
		require.NoError(t, err)
		n, err := resp.Body.Read(nil)
		require.Equal(t, []any{0, nil}, []any{n, err})
		if closes {
			resp.Body.Close()
		} else {
			_, _ = io.ReadAll(resp.Body)
		}
		assert.Zero(t, open.Load())
	}
}

func TestAStalledHTTP2DownloadGoesOnOverAnotherConnection(t *testing.T) {
	var dead atomic.Value // the address of the connection that has stopped carrying bodies
	s := start(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("ETag", `"v1"`)
		if dead.CompareAndSwap(nil, req.RemoteAddr); dead.Load() == req.RemoteAddr {
			w.Header().Set("Content-Length", "11")
			_ = http.NewResponseController(w).Flush()
			<-req.Context().Done()
			return
		}
		_, _ = io.WriteString(w, text)
	}), true)
	rt, _ := client(transport.NewBase(s.Client().Transport.(*http.Transport), 2), func(p *policy) { p.Timeout.BodyIdle = 200 * time.Millisecond })
	defer rt.CloseIdleConnections()
	assert.Equal(t, text, stub.Get(t.Context(), rt, s.URL).Content)
}

func TestAResumedBodyThatIsClosedHalfwayDoesNotLookWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		content := strings.Repeat("x", 100)
		second := edited(stub.Reply(206, content[30:], "ETag", `"v1"`, "Content-Range", "bytes 30-99/100"), func(r *http.Response) {
			r.Body = io.NopCloser(iotest.DataErrReader(r.Body)) // net/http too gives EOF with the last bytes
		})
		rt, _ := client(stub.NewHost(cutAt(30, stub.Reply(200, content, "ETag", `"v1"`)), second))
		resp, err := rt.RoundTrip(stub.Request(t.Context(), "GET", stub.URL, ""))
		require.NoError(t, err)
		_, err = io.CopyN(io.Discard, iotest.OneByteReader(resp.Body), 50) // so that the rest is in a buffer
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		_, err = io.ReadAll(resp.Body)
		assert.ErrorIs(t, err, http.ErrBodyReadAfterClose)
	})
}
