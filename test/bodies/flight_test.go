package bodies

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

func TestCallsThatWaitForNoOther(t *testing.T) {
	for name, c := range map[string]struct {
		method, path, content string
		header                []string
	}{
		"a POST":            {method: "POST"},
		"a GET with a body": {content: "query"},
		"a watch":           {path: "/watch"},
		"an event stream":   {header: []string{"Accept", "text/event-stream"}},
		"an upgrade":        {header: []string{"Upgrade", "SPDY/3.1"}},
		"Pragma":            {header: []string{"Pragma", "no-cache"}},
	} {
		inBubble(t, name, func(t *testing.T) {
			host := slow(plain)
			rt, _ := client(host, coalescing)
			inTurn(2, func(int) stub.Result {
				return stub.Do(rt, stub.Request(t.Context(), c.method, stub.URL+c.path, c.content, c.header...))
			})
			assert.Equal(t, 2, host.Peak())
		})
	}
}

func TestAResultThatIsNotSharedIsReported(t *testing.T) {
	for name, c := range map[string]struct {
		reply stub.Func
		edit  func(*policy)
	}{
		"too large by its headers":          {stallAt(0, stub.Reply(200, large)), nil},
		"an error over an opaque transport": {stub.Fail(io.ErrNoProgress), func(p *policy) { p.Fallback.Key = nil }},
		"the leader's own fault": {stub.Fail(io.ErrNoProgress), func(p *policy) {
			p.Classify = func(*http.Response, error) transport.Class { return transport.Abandoned }
		}},
	} {
		inBubble(t, name, func(t *testing.T) {
			rt, events := client(slow(c.reply), coalescing, c.edit, func(p *policy) { p.Retry.Disabled = true })
			inTurn(2, func(int) stub.Result { return stub.GetWithin(1500*time.Millisecond, rt, stub.URL) })
			assert.Equal(t, []transport.Reason{transport.ReasonNotShared}, events.Reasons(transport.KindCoalesced))
			assert.Contains(t, events.Reasons(transport.KindWait), transport.ReasonShared)
		})
	}
}

func TestTrailersAreShared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := slow(edited(plain, func(r *http.Response) { r.Trailer = http.Header{"Digest": {"1"}} }))
		rt, _ := client(host, coalescing)
		for _, got := range inTurn(2, func(int) stub.Result { return stub.Get(t.Context(), rt, stub.URL) }) {
			assert.Equal(t, "1", got.Resp.Trailer.Get("Digest"))
		}
		assert.Equal(t, 1, host.Count())
	})
}

func TestALoneCallIsAsWithoutCoalescing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stallAt(5, plain))
		rt, _ := client(host, coalescing)
		req, start := stub.Request(t.Context(), "GET", stub.URL, ""), time.Now()
		resp, err := rt.RoundTrip(req)
		require.NoError(t, err)
		resp.Body.Close()
		assert.Zero(t, time.Since(start), "its body is not read ahead")
		assert.Same(t, req, resp.Request)

		host.Play(stub.Fail(io.ErrNoProgress))
		assert.ErrorIs(t, stub.Do(rt, req).Err, io.ErrNoProgress)

		host.Play(cutAt(0, tagged))
		before := host.Count()
		assert.Equal(t, io.ErrUnexpectedEOF, stub.Do(rt, req).Err)
		assert.Equal(t, 2, host.Count()-before, "a request for the rest that brings no bytes is the last")
	})
}

func TestALoneHTTP2BodyEndsWithItsCallersDeadline(t *testing.T) {
	s := start(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-req.Context().Done()
	}), true)
	rt, _ := client(s.Client().Transport, coalescing)
	ctx, cancel := context.WithCancelCause(t.Context())
	resp, err := rt.RoundTrip(stub.Request(ctx, "GET", s.URL, ""))
	require.NoError(t, err)
	defer resp.Body.Close()
	cancel(context.DeadlineExceeded)
	_, err = io.ReadAll(resp.Body)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestCallersWhoLeaveDoNoHarm(t *testing.T) {
	leaving := func(t *testing.T, rt http.RoundTripper, after time.Duration) stub.Result {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(after, cancel)
		return stub.Get(ctx, rt, stub.URL)
	}
	inBubble(t, "the only follower", func(t *testing.T) {
		rt, _ := client(slow(plain), coalescing)
		got := inTurn(2, func(i int) stub.Result { return leaving(t, rt, []time.Duration{time.Hour, time.Millisecond}[i]) })
		assert.Equal(t, text, got[0].Content)
	})
	inBubble(t, "the leader of an answer that is not shared", func(t *testing.T) {
		var open atomic.Int64
		rt, _ := client(slow(counted(&open, stub.Reply(200, text, "Set-Cookie", "session=1"))), coalescing)
		got := inTurn(2, func(i int) stub.Result { return leaving(t, rt, []time.Duration{time.Second / 2, time.Hour}[i]) })
		assert.Equal(t, text, got[1].Content)
		assert.Zero(t, open.Load())
	})
	inBubble(t, "all, which is not the host's fault", func(t *testing.T) {
		rt, events := client(stub.Hang(), coalescing, classic)
		for range 10 {
			leaving(t, rt, time.Second)
			synctest.Wait()
		}
		assert.False(t, opened(events))
	})
	inBubble(t, "one that has left before it starts", func(t *testing.T) {
		host := slow(plain)
		rt, _ := client(host, coalescing)
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		got := inTurn(3, func(i int) stub.Result {
			return stub.Get([]context.Context{t.Context(), gone, t.Context()}[i], rt, stub.URL)
		})
		assert.Less(t, got[2].Took, time.Second, "the third call still joins the first")
	})
}
