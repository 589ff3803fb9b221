package dropin_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/chaos"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/retry"
	"github.com/resilienthttp/resilienthttp/transport"
)

func TestStaleAnswerNeedsTheServersLeaveOrYours(t *testing.T) {
	for name, row := range map[string]struct {
		header []string
		edit   func(*policy)
		stale  bool
	}{
		"neither":      {nil, nil, false},
		"the server's": {[]string{"Cache-Control", "private, max-age=60"}, nil, true},
		"yours":        {nil, maxStale, true},
		"MaxStale 0":   {[]string{"Cache-Control", "max-age=60"}, func(p *policy) { p.Fallback.MaxStale = 0 }, false},
	} {
		bubble(t, name, func(t *testing.T) {
			s, events := serve(t, http1, reply(200, "primary", row.header...), reply(503, "demoted")), new(stub.Events)
			rt := tuned(s.plain, row.edit, resilienthttp.WithObserver(events))
			get(t, rt, s.url+"/primary", "Authorization", "ann")
			if got := get(t, rt, s.url+"/primary", "Authorization", "ann"); row.stale {
				assertStale(t, got, "primary")
			} else {
				assertAnswer(t, got, 503, "demoted")
			}
			assertFailure(t, get(t, rt, s.url+"/primary", "Authorization", "bob"))
			assert.Empty(t, events.Of(transport.KindNotStored))
		})
	}
}

func TestLongPollSeesTheOutage(t *testing.T) {
	for target, header := range map[string][]string{
		"/v1/kv/lock?index=7&wait=5s": nil, "/pods?watch=true": nil, "/v1/watch/pods": nil, "/logs?follow=1": nil,
		"/jobs/1": {"Prefer", "wait=10"},
	} {
		for _, edit := range []func(*policy){nil, maxStale} {
			synctest.Test(t, func(t *testing.T) {
				rt := tuned(stub.NewHost(stub.Reply(200, "still yours", "Cache-Control", "public, max-age=60"), stub.Reset()), edit)
				assertAnswer(t, get(t, rt, "https://api.test"+target, header...), 200, "still yours")
				assert.Error(t, get(t, rt, "https://api.test"+target, header...).Err, target)
			})
		}
	}
}

// embedding is a user's transport that has the methods of one of ours.
type embedding struct{ *retry.Transport }

// templated is a user's transport that happens to have a method of our base's.
type templated struct{ *http.Transport }

func (t templated) Settings() *http.Transport { return t.Transport }

func TestOpaqueTransportGetsOnlyPublicAnswersStored(t *testing.T) {
	type roundTripper = http.RoundTripper
	assert.NotPanics(t, func() { tuned((*http.Transport)(nil), nil) })
	foreign := func(p *http.Transport) roundTripper { return stub.Func(p.RoundTrip) }
	proxied := func(proxy func(*http.Request) (*url.URL, error)) func(*http.Transport) roundTripper {
		return func(p *http.Transport) roundTripper {
			p.Proxy = proxy
			return transport.NewBase(p, 1)
		}
	}
	for name, row := range map[string]struct {
		next   func(*http.Transport) roundTripper
		opaque bool
	}{
		"a plain transport":       {func(p *http.Transport) roundTripper { return p }, false},
		"our base":                {proxied(nil), false},
		"a fixed proxy":           {proxied(http.ProxyURL(nil)), false},
		"ours over a plain one":   {func(p *http.Transport) roundTripper { return retry.New(chaos.New(p)) }, false},
		"a foreign one":           {foreign, true},
		"ours over a foreign one": {func(p *http.Transport) roundTripper { return retry.New(chaos.New(foreign(p))) }, true},
		"one that embeds ours":    {func(p *http.Transport) roundTripper { return embedding{retry.New(p)} }, true},
		"one that is like ours":   {func(p *http.Transport) roundTripper { return templated{p} }, true},
		"a user's proxy function": {proxied(func(*http.Request) (*url.URL, error) { return nil, nil }), true},
	} {
		bubble(t, name, func(t *testing.T) {
			stored := func(control string, edit func(*policy)) bool {
				s := serve(t, http1, reply(200, "old", "Cache-Control", control), reply(503, "down"))
				rt := tuned(row.next(s.plain), edit)
				defer rt.CloseIdleConnections()
				get(t, rt, s.url)
				return fallback.IsStale(get(t, rt, s.url).Resp)
			}
			assert.Equal(t, !row.opaque, stored("max-age=60", nil))
			assert.True(t, stored("Public, max-age=60", nil))
			assert.True(t, stored("max-age=60", maxStale))
			assert.True(t, stored("max-age=60", func(p *policy) { p.Fallback.Key = func(*http.Request) string { return "ann" } }))
		})
	}
}

func TestThrottlingForbiddenIsCoveredAsA429Is(t *testing.T) {
	for _, header := range [][]string{{"Retry-After", "3600"}, {"X-RateLimit-Remaining", "0"}} {
		synctest.Test(t, func(t *testing.T) {
			rt, host := primed(t, order)
			host.Play(stub.Status(403, header...))
			assertStale(t, get(t, rt, order), "old")
			assertStale(t, inOutage(t, rt, host, order), "old")
		})
	}
}

func TestMemoryIsBoundedWhateverIsBeingRead(t *testing.T) {
	short.Skip(t, "reads 370 MiB")
	const limit, bodies = 64 << 20, 300
	content := strings.Repeat("x", 1<<20)
	large := stub.Reply(200, content)
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(large)
		rt, before := tuned(host, func(p *policy) { maxStale(p); p.Bulkhead.Disabled = true }), liveHeap()
		for i := range 70 {
			time.Sleep(time.Millisecond)
			get(t, rt, fmt.Sprint(order, "/stored/", i))
		}
		var unfinished []io.Reader
		for i := range bodies {
			resp := open(t, rt, fmt.Sprint(order, "/open/", i))
			_, err := io.CopyN(io.Discard, resp.Body, 1<<20-1)
			require.NoError(t, err)
			unfinished = append(unfinished, resp.Body)
		}
		assert.Less(t, liveHeap()-before, int64(limit+2<<20))

		assertAnswer(t, get(t, rt, order), 200, content)
		for _, url := range []string{order, order + "/stored/69"} {
			assert.True(t, fallback.IsStale(inOutage(t, rt, host, url).Resp), url)
		}
		for _, body := range unfinished {
			rest, err := io.ReadAll(body)
			require.NoError(t, err)
			require.Equal(t, "x", string(rest))
		}
	})
}

func TestCacheGivesBackWhatHasExpiredOrIsOutdated(t *testing.T) {
	short.Skip(t, "stores 6,000 answers")
	synctest.Test(t, func(t *testing.T) {
		const count = 4000
		rt, before := tuned(stub.Reply(200, "x"), maxStale), liveHeap()
		fill := func(prefix string, n int) {
			for i := range n {
				get(t, rt, fmt.Sprint(order, prefix, i%64, "/", i, "/a/b/c/d"))
			}
		}
		fill("/old/", count)
		full := liveHeap() - before
		time.Sleep(5 * time.Minute)
		fill("/new/", count/2)
		assert.Less(t, liveHeap()-before, full)

		call(t, rt, "DELETE", order, "")
		assert.Less(t, liveHeap()-before, full/3)
		runtime.KeepAlive(rt)
	})
}

func TestWriteThatIsDeclinedOnlyWhenRepeatedRemovesTheAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt, host := primed(t, order)
		host.Play(stub.Reset(), stub.Status(429))
		call(t, rt, "POST", order, "", "Idempotency-Key", "1")
		assertFailure(t, inOutage(t, rt, host, order))
	})
}

func TestWriteThatIsDeclinedOnlyWhenNetHTTPResendsItRemovesTheAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serve(t, http1, reply(200, "old"), drop, reply(403, "done already"), reply(503, "down"))
		rt := tuned(s.plain, func(p *policy) { maxStale(p); p.Retry.Disabled = true })
		assertAnswer(t, get(t, rt, s.url), 200, "old")
		assertAnswer(t, call(t, rt, "POST", s.url, "pay", "Idempotency-Key", "1"), 403, "done already")
		assertAnswer(t, get(t, rt, s.url), 503, "down")
	})
}

func TestErrorThatIsClassedASuccessIsPassedOn(t *testing.T) {
	rt := tuned(stub.Fail(io.ErrNoProgress), func(p *policy) {
		p.Classify = func(*http.Response, error) transport.Class { return transport.Success }
	})
	assert.ErrorIs(t, get(t, rt, order).Err, io.ErrNoProgress)
}

// A refusal takes as long as a failure would, so that its caller does not spin. A fallback answer comes at once.
func TestOnlyARefusalWithNoFallbackTakesTime(t *testing.T) {
	respond := func(p *policy) { p.Fallback.Respond = fallback.Fixed("text/plain", "fixed") }
	for name, row := range map[string]struct {
		edit           func(*policy)
		age            time.Duration
		without, waits bool
	}{
		"a stale answer":          {edit: maxStale},
		"the same, coalesced":     {edit: func(p *policy) { maxStale(p); p.Coalesce.Enabled = true }},
		"Respond":                 {edit: respond},
		"one that has expired":    {edit: maxStale, age: time.Hour, waits: true},
		"none, coalesced":         {edit: func(p *policy) { p.Coalesce.Enabled = true }, waits: true},
		"one that it has refused": {edit: func(p *policy) { maxStale(p); respond(p) }, without: true, waits: true},
	} {
		bubble(t, name, func(t *testing.T) {
			host, ctx := stub.NewHost(stub.After(20*time.Millisecond, stub.Status(200)), stub.After(20*time.Millisecond, stub.Status(503))), t.Context()
			rt := tuned(host, func(p *policy) { row.edit(p); p.Retry.Disabled = true })
			get(t, rt, order)
			if time.Sleep(row.age); row.without {
				ctx = resilienthttp.WithoutFallback(ctx)
			}
			var took []time.Duration
			for range 200 {
				took = append(took, stub.Get(ctx, rt, order).Took)
			}
			require.Less(t, host.Count(), 100, "most calls are refused")
			assert.Equal(t, row.waits, slices.Min(took) > 0)
			assert.Equal(t, 20*time.Millisecond, slices.Max(took))
		})
	}
}

func TestAnswerThatIsNotStoredIsReportedAsSoonAsThatIsKnown(t *testing.T) {
	large := stub.Reply(200, strings.Repeat("x", 1<<20+1))
	unsized := stub.Stream(func(_ context.Context, w io.Writer) { _, _ = w.Write(make([]byte, 1<<20+1)) })
	events := new(stub.Events)
	rt := tuned(stub.NewHost(large, stub.Status(200, "Cache-Control", "must-revalidate"), unsized), maxStale, resilienthttp.WithObserver(events))
	open(t, rt, order).Body.Close()
	open(t, rt, order).Body.Close()
	get(t, rt, order)
	assert.Equal(t, []transport.Reason{"too_large", "forbidden", "too_large"}, events.Reasons(transport.KindNotStored))
}
