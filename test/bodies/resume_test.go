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

// long is a body that is cut after 1,000 of its 2,000 bytes. With the overlap of 512, its rest starts at 488.
var long = string(noise[:2000])

// entire is a 200 with long, and the ETag "v1".
func entire(header ...string) stub.Func {
	return stub.Reply(200, long, append(header, "ETag", `"v1"`)...)
}

// part is a 206 with the ETag "v1".
func part(content, span string, header ...string) stub.Func {
	return stub.Reply(206, content, append(header, "ETag", `"v1"`, "Content-Range", span)...)
}

// rest is the answer to the request that resumes long.
func rest(header ...string) stub.Func { return part(long[488:], "bytes 488-1999/2000", header...) }

// last is the answer that follows when that has been cut at 1,200.
var last = part(long[688:], "bytes 688-1999/2000")

func retagged(reply stub.Func, tag string) stub.Func {
	return edited(reply, func(resp *http.Response) { resp.Header.Set("ETag", tag) })
}

func dated(modified string) stub.Func { return entire("Last-Modified", modified, "Date", tuesday) }

func TestABrokenBodyGoesOn(t *testing.T) {
	const span = "bytes=488-1999"
	for name, c := range map[string]struct {
		first, second stub.Func
		header        []string
		span          string
	}{
		"cut before its first byte":  {first: cutAt(0, entire()), second: entire()},
		"cut within the overlap":     {first: cutAt(512, entire()), second: entire()},
		"decompressed, and unread":   {first: cutAt(0, edited(entire(), decoded)), second: edited(entire(), decoded)},
		"cut halfway":                {cutAt(1000, entire()), rest(), nil, span},
		"read a byte at a time":      {edited(cutAt(1000, entire()), trickling), edited(rest(), trickling), nil, span},
		"stalled halfway":            {stallAt(1000, entire()), rest(), nil, span},
		"of unknown length":          {cutAt(1000, edited(entire(), unsized)), rest(), nil, "bytes=488-"},
		"cut before its last chunk":  {cutAt(2000, edited(entire(), unsized)), part(long[1488:], "bytes 1488-1999/2000"), nil, "bytes=1488-"},
		"a second old":               {cutAt(1000, dated("Tue, 05 Jan 2027 09:59:59 GMT")), rest(), nil, span},
		"dated in another spelling":  {cutAt(1000, dated("Monday, 04-Jan-27 10:00:00 UTC")), rest("Last-Modified", monday), nil, span},
		"its range spelled oddly":    {cutAt(1000, entire()), part(long[488:], "Bytes=488-1999/2000"), nil, span},
		"its rest of unknown length": {cutAt(1000, entire()), edited(rest(), unsized), nil, span},
		"compressed beforehand":      {cutAt(1000, entire("Content-Encoding", "gzip")), rest("Content-Encoding", "gzip"), nil, span},
		"with a cookie that stays":   {cutAt(1000, entire()), rest(), []string{"Cookie", "session=1"}, span},
		"with a first cookie":        {cutAt(1000, entire("Set-Cookie", "session=1")), rest(), nil, span},
	} {
		inBubble(t, name, func(t *testing.T) {
			host := stub.NewHost(c.first, c.second)
			rt, events := client(host)
			req := stub.Request(t.Context(), "GET", stub.URL, "", c.header...)
			got := stub.Do(rt, req)
			require.NoError(t, got.Err)
			assert.Equal(t, long, got.Content)
			want := c.header
			if c.span != "" {
				want = append(want, "Range", c.span, "If-Range", `"v1"`)
			}
			assert.Equal(t, stub.Header(want...), host.Seen()[1].Header)
			assert.Equal(t, stub.Header(c.header...), req.Header)
			assert.Len(t, events.Of(transport.KindCall), 1)
		})
	}
}

func trickling(resp *http.Response) { resp.Body = io.NopCloser(iotest.OneByteReader(resp.Body)) }

func TestInDoubtTheReaderGetsTheFirstError(t *testing.T) {
	const changed, failed = transport.ReasonChanged, transport.ReasonError
	for name, c := range map[string]struct {
		second stub.Func
		why    transport.Reason
	}{
		"other bytes under the same tag": {part(long[488:999]+"?"+long[1000:], "bytes 488-1999/2000"), changed},
		"another date for the same tag":  {rest("Last-Modified", tuesday), changed},
		"a new version":                  {retagged(entire(), `"v2"`), changed},
		"no ranges":                      {entire(), changed},
		"If-Range ignored":               {retagged(rest(), `"v2"`), changed},
		"no tag":                         {retagged(rest(), ""), changed},
		"a weak tag":                     {retagged(rest(), `W/"v1"`), changed},
		"another start":                  {edited(part(long[488:], "bytes 487-1999/2000"), unsized), changed},
		"an earlier end":                 {edited(part(long[488:1999], "bytes 488-1998/2000"), unsized), changed},
		"another length":                 {part(long[488:1999], "bytes 488-1999/2000"), changed},
		"another size":                   {part(long[488:]+"!", "bytes 488-2000/2001"), changed},
		"an unknown size":                {part(long[488:], "bytes 488-1999/*"), changed},
		"another unit":                   {part(long[488:], "488-1999/2000"), changed},
		"a stream":                       {rest("Content-Type", "text/event-stream"), changed},
		"a decompressed part":            {edited(rest(), decoded), changed},
		"another encoding":               {rest("Content-Encoding", "gzip"), changed},
		"a link that has expired":        {stub.Status(403), changed},
		"an outage":                      {stub.Reset(), failed},
		"a hang":                         {stub.Hang(), failed},
		"a long Retry-After":             {stub.Status(503, "Retry-After", "3600"), failed},
		"a cut within the overlap":       {cutAt(100, rest()), failed},
		"no progress":                    {cutAt(512, rest()), transport.ReasonResumed},
	} {
		for _, deadline := range []time.Duration{time.Second, time.Hour} {
			inBubble(t, name+"/"+deadline.String(), func(t *testing.T) {
				rt, events := client(stub.NewHost(cutAt(1000, dated(monday)), c.second), func(p *policy) {
					p.Fallback.Respond = fallback.Fixed("text/plain", "fallback")
				})
				got := stub.GetWithin(deadline, rt, stub.URL)
				assert.Equal(t, io.ErrUnexpectedEOF, got.Err)
				assert.Equal(t, long[:1000], got.Content)
				assert.Equal(t, []transport.Reason{c.why}, events.Reasons(transport.KindResume))
				assert.LessOrEqual(t, got.Took, min(deadline/2, 10*time.Second), "the caller has time to start afresh")
			})
		}
	}
}

func TestABodyThatIsAskedForWholeMustBeTheSameToo(t *testing.T) {
	for name, c := range map[string]struct {
		cut    int64
		second stub.Func
	}{
		"another tag":    {0, retagged(tagged, `"v2"`)},
		"another length": {0, entire()},
		"another status": {0, stub.Reply(404, text, "ETag", `"v1"`)},
		"other bytes":    {5, stub.Reply(200, "HELLO WORLD", "ETag", `"v1"`)},
	} {
		inBubble(t, name, func(t *testing.T) {
			rt, _ := client(stub.NewHost(cutAt(c.cut, tagged), c.second))
			got := stub.Get(t.Context(), rt, stub.URL)
			assert.Equal(t, io.ErrUnexpectedEOF, got.Err, "the caller holds the old headers")
			assert.Equal(t, text[:c.cut], got.Content)
		})
	}
}

func TestAPartNeverGivesMoreThanItAnnounced(t *testing.T) {
	rt, _ := client(stub.NewHost(cutAt(1000, entire()), edited(part(long[488:]+"more", "bytes 488-1999/2000"), unsized)))
	got := stub.Get(t.Context(), rt, stub.URL)
	assert.Equal(t, io.ErrUnexpectedEOF, got.Err)
	assert.True(t, strings.HasPrefix(long, got.Content))
}

func TestAPartThatEndsEarlyIsFollowedByAnother(t *testing.T) {
	short := edited(part(long[488:1200], "bytes 488-1999/2000"), unsized)
	for _, second := range []stub.Func{short, cutAt(712, rest())} {
		rt, _ := client(stub.NewHost(cutAt(1000, entire()), second, last), func(p *policy) { p.Timeout.Disabled, p.Breaker.Disabled = true, true })
		assert.Equal(t, long, stub.Get(t.Context(), rt, stub.URL).Content)
	}
}

func TestWhatIsNeverResumed(t *testing.T) {
	for name, c := range map[string]struct {
		reply                stub.Func
		method, path, header string
		edit                 func(*policy)
		attempts             int
	}{
		"no validator":            {reply: stub.Reply(200, long)},
		"an old date alone":       {reply: stub.Reply(200, long, "Last-Modified", monday, "Date", tuesday)},
		"a weak tag":              {reply: retagged(dated(monday), `W/"v1"`)},
		"a tag with no end":       {reply: retagged(entire(), `"v1`)},
		"changed in this second":  {reply: dated(tuesday)},
		"changed in the future":   {reply: dated("Wed, 06 Jan 2027 10:00:00 GMT")},
		"changed at the epoch":    {reply: dated("Thu, 01 Jan 1970 00:00:01 GMT")},
		"a build's fixed date":    {reply: dated("Sat, 26 Oct 1985 08:15:00 GMT")},
		"a date of nonsense":      {reply: dated("long ago")},
		"a date and no Date":      {reply: entire("Last-Modified", monday)},
		"the caller's range":      {reply: part(long, "bytes 0-1999/2000"), header: "Range"},
		"a range that is ignored": {reply: entire(), header: "range"},
		"the caller's If-Range":   {reply: entire(), header: "If-Range"},
		"a part by its number":    {reply: part(long, "bytes 0-1999/2000"), path: "?partNumber=1"},
		"a decompressed body":     {reply: edited(entire(), decoded)},
		"compressed on the fly":   {reply: edited(entire("Content-Encoding", "gzip"), unsized)},
		"trailers":                {reply: edited(entire(), func(r *http.Response) { r.Trailer = http.Header{"Digest": nil} })},
		"a renewed cookie":        {reply: entire("Set-Cookie", "session=2")},
		"a 404":                   {reply: stub.Reply(404, long, "ETag", `"v1"`)},
		"a stream":                {reply: entire("Content-Type", "application/x-ndjson")},
		"a long poll":             {reply: entire(), path: "?wait=5s"},
		"a watch":                 {reply: entire(), path: "/watch"},
		"a POST":                  {reply: entire(), method: "POST"},
		"switched off":            {reply: entire(), edit: func(p *policy) { p.Resume.Disabled = true }},
		"retries switched off":    {reply: entire(), edit: func(p *policy) { p.Retry.Disabled = true }},
		"one attempt":             {reply: entire(), attempts: 1},
	} {
		inBubble(t, name, func(t *testing.T) {
			host, ctx := stub.NewHost(cutAt(1000, c.reply)), t.Context()
			if c.attempts > 0 {
				ctx = resilienthttp.WithMaxAttempts(ctx, c.attempts)
			}
			rt, _ := client(host, c.edit)
			req := stub.Request(ctx, c.method, stub.URL+c.path, "", "Cookie", "session=1")
			if c.header != "" {
				req.Header[c.header] = []string{"bytes=0-"}
			}
			assert.Equal(t, io.ErrUnexpectedEOF, stub.Do(rt, req).Err)
			assert.Equal(t, 1, host.Count())
		})
	}
}

func TestCloseAndCancelEndAResumeAtOnce(t *testing.T) {
	for name, second := range map[string]stub.Func{
		"waiting for headers": stub.Hang(), "backing off": stub.Reset(), "comparing": stallAt(1, tagged), "reading": stallAt(6, tagged),
	} {
		for _, how := range []string{"close", "cancel"} {
			inBubble(t, name+"/"+how, func(t *testing.T) {
				rt, events := client(stub.NewHost(cutAt(5, tagged), second))
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				resp, err := rt.RoundTrip(stub.Request(ctx, "GET", stub.URL, ""))
				require.NoError(t, err)
				start := time.Now()
				time.AfterFunc(time.Second, map[string]func(){"close": func() { resp.Body.Close() }, "cancel": cancel}[how])
				_, err = io.ReadAll(resp.Body)
				assert.ErrorIs(t, err, context.Canceled)
				assert.Equal(t, time.Second, time.Since(start))
				assert.Len(t, events.Of(transport.KindBodyFailure), 1)
			})
		}
	}
}

func TestAResumedBodyIsStoredWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt, _ := client(stub.NewHost(cutAt(5, tagged), tagged, stub.Reset()), func(p *policy) { p.Fallback.MaxStale = time.Minute })
		require.NoError(t, stub.Get(t.Context(), rt, stub.URL).Err)
		got := stub.Get(t.Context(), rt, stub.URL)
		assert.True(t, fallback.IsStale(got.Resp))
		assert.Equal(t, text, got.Content)
	})
}

func TestOnlyABodyWithAStrongTagPaysForResuming(t *testing.T) {
	least := func(reply stub.Func, disabled bool) float64 { // of many runs, since the race detector empties pools at random
		rt := resilienthttp.New(reply, resilienthttp.WithDefault(func(p *policy) { p.Resume.Disabled = disabled }))
		fewest := math.Inf(1)
		for range 100 {
			fewest = min(fewest, testing.AllocsPerRun(1, func() { stub.Get(t.Context(), rt, stub.URL) }))
		}
		return fewest
	}
	for name, c := range map[string]struct {
		reply stub.Func
		more  float64
	}{
		"read in one go": {tagged, 1},
		"a weak tag":     {retagged(entire(), `W/"v1"`), 0},
		"read in parts":  {dated(monday), 2},
	} {
		assert.LessOrEqual(t, least(c.reply, false), least(c.reply, true)+c.more, name)
	}
}

func TestAGetWithABodyIsNotResumed(t *testing.T) {
	rt, events := client(stub.NewHost(cutAt(5, tagged), tagged))
	assert.Equal(t, io.ErrUnexpectedEOF, stub.Do(rt, stub.Request(t.Context(), "GET", stub.URL, "query")).Err)
	assert.Empty(t, events.Of(transport.KindResume))
}

func TestEveryPartOfADownloadIsClosed(t *testing.T) {
	for _, closes := range []bool{false, true} {
		var open atomic.Int64
		rt, _ := client(counted(&open, stub.NewHost(cutAt(1000, entire()), cutAt(712, rest()), last).RoundTrip))
		resp, err := rt.RoundTrip(stub.Request(t.Context(), "GET", stub.URL, ""))
		require.NoError(t, err)
		_, err = io.ReadFull(resp.Body, make([]byte, 1500))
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
		second := edited(stub.Reply(200, content, "ETag", `"v1"`), func(r *http.Response) {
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
