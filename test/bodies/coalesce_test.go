package bodies

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

// coalescing vouches for the stub host, which could otherwise be adding credentials.
func coalescing(p *policy) {
	p.Coalesce.Enabled, p.Fallback.Key = true, func(*http.Request) string { return "" }
}

func slow(reply stub.Func) *stub.Host { return stub.NewHost(stub.After(time.Second, reply)) }

// inTurn makes n calls, a millisecond apart.
func inTurn(n int, call func(i int) stub.Result) []stub.Result {
	return stub.Paced(n, time.Millisecond, func(i int) stub.Result {
		return call(i)
	})
}

func TestFiveHundredIdenticalGetsSendOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {

		host := stub.NewHost(stub.After(time.Second, cutAt(5, tagged)), tagged)
		rt, events := client(host, coalescing)
		for i, got := range stub.Together(500, func(i int) stub.Result {
			got := stub.Get(t.Context(), rt, stub.URL, "X-Request-Id", fmt.Sprint(i))
			got.Resp.Header.Add("Mine", "yes")
			return got
		}) {
			require.Equal(t, text, got.Content)
			require.Len(t, got.Resp.Header["Mine"], 1)
			require.Equal(t, fmt.Sprint(i), got.Resp.Request.Header.Get("X-Request-Id"))
		}
		assert.Equal(t, 2, host.Count(), "the request, and the rest of its body")
		assert.Len(t, events.Of(transport.KindCoalesced), 499)
		assert.Len(t, events.Of(transport.KindCall), 500)

		host.Play(stub.Reply(200, "newer"))
		assert.Equal(t, "newer", stub.Get(t.Context(), rt, stub.URL).Content, "a request that has ended is not joined")
	})
}

func TestGetsOverTheWireAreShared(t *testing.T) {
	var requests atomic.Int64
	var waiting sync.WaitGroup
	waiting.Add(500)
	s := start(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		waiting.Wait()
		_, _ = io.WriteString(w, text)
	}), false)
	rt, _ := client(nil, func(p *policy) { p.Coalesce.Enabled = true })
	for _, got := range stub.Together(500, func(int) stub.Result {
		return stub.Get(awaited{t.Context(), sync.OnceFunc(waiting.Done)}, rt, s.URL)
	}) {
		require.Equal(t, text, got.Content)
	}
	assert.Less(t, requests.Load(), int64(10), "one, unless the machine held some callers up")
}

// awaited is a context that says when a call starts to wait for it.
type awaited struct {
	context.Context
	tell func()
}

func (a awaited) Done() <-chan struct{} {
	a.tell()
	return a.Context.Done()
}

func TestCallsThatSendForThemselves(t *testing.T) {
	signed := edited(plain, func(r *http.Response) {
		r.Request = stub.Request(context.Background(), "GET", stub.URL, "", "Authorization", "x")
	})
	for name, c := range map[string]struct {
		reply          stub.Func
		differs, query string
		header         []string
		edit           func(*policy)
	}{
		"other credentials":     {reply: plain, differs: "Authorization"},
		"an unknown header":     {reply: plain, differs: "X-Tenant"},
		"other ranges":          {reply: plain, differs: "Range"},
		"a header in Vary":      {reply: stub.Reply(200, text, "Vary", "user-agent"), differs: "User-Agent"},
		"Vary on everything":    {reply: stub.Reply(200, text, "Vary", "*")},
		"another Key":           {reply: plain, differs: "User-Agent", edit: func(p *policy) { p.Fallback.Key = (*http.Request).UserAgent }},
		"an opaque transport":   {reply: plain, edit: func(p *policy) { p.Fallback.Key = nil }},
		"added credentials":     {reply: signed, edit: func(p *policy) { p.Fallback.Key, p.Fallback.MaxStale = nil, time.Minute }},
		"no-cache":              {reply: plain, header: []string{"Cache-Control", "no-cache"}},
		"a private answer":      {reply: stub.Reply(200, text, "Cache-Control", "Private; public, max-age=1"), edit: func(p *policy) { p.Fallback.Key = nil }},
		"a long poll":           {reply: plain, query: "?wait=5s"},
		"a cookie":              {reply: stub.Reply(200, text, "Set-Cookie", "session=1")},
		"a stream":              {reply: stub.Reply(200, text, "Content-Type", "text/event-stream")},
		"a large body":          {reply: stub.Reply(200, large)},
		"a large, unsized body": {reply: edited(stub.Reply(200, large), unsized)},
		"a slow body": {reply: stub.Stream(func(ctx context.Context, w io.Writer) {
			stub.Sleep(ctx, time.Minute)
			_, _ = io.WriteString(w, text)
		})},
	} {
		inBubble(t, name, func(t *testing.T) {
			host := slow(c.reply)
			rt, _ := client(host, coalescing, c.edit)
			for _, got := range inTurn(3, func(i int) stub.Result {
				req := stub.Request(t.Context(), "GET", stub.URL+c.query, "", c.header...)
				if c.differs != "" {
					req.Header.Set(c.differs, fmt.Sprint(i))
				}
				return stub.Do(rt, req)
			}) {
				require.NoError(t, got.Err)
				assert.Contains(t, []int{len(text), len(large)}, len(got.Content))
			}
			assert.Equal(t, 3, host.Count())
		})
	}
}

func TestOneWaitersDeadlineOrCancellationFailsNoOther(t *testing.T) {
	for quitter := range 2 {
		for _, want := range []error{context.DeadlineExceeded, context.Canceled} {
			inBubble(t, fmt.Sprint(quitter, want), func(t *testing.T) {
				host := slow(plain)
				rt, _ := client(host, coalescing)
				for i, got := range inTurn(3, func(i int) stub.Result {
					ctx, cancel := context.WithTimeout(t.Context(), 1100*time.Millisecond)
					defer cancel()
					if i == quitter && want == context.Canceled { //nolint:errorlint // it is the value itself
						time.AfterFunc(900*time.Millisecond, cancel)
					} else if i == quitter {
						return stub.GetWithin(900*time.Millisecond, rt, stub.URL)
					}
					return stub.Get(ctx, rt, stub.URL)
				}) {
					if i == quitter {
						assert.ErrorIs(t, got.Err, want)
						assert.Equal(t, 900*time.Millisecond, got.Took)
					} else {
						assert.Equal(t, text, got.Content)
					}
				}
				assert.Equal(t, 1, host.Count())
			})
		}
	}
}

func TestASharedRequestThatHangsEndsWithItsLastWaiterAndIsBlamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Hang())
		rt, events := client(host, coalescing, classic)
		for range 5 {
			for _, got := range inTurn(3, func(int) stub.Result { return stub.Get(t.Context(), rt, stub.URL) }) {
				assert.ErrorContains(t, got.Err, "Timeout.Total")
			}
			synctest.Wait()
		}
		assert.True(t, opened(events))
		for _, seen := range host.Seen() {
			assert.Error(t, seen.Context().Err())
		}
	})
}

func TestAnUnsharedBodyEndsWithItsCallersContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt, _ := client(stallAt(5, plain), coalescing)
		got := stub.GetWithin(time.Second, rt, stub.URL)
		assert.ErrorIs(t, got.Err, context.DeadlineExceeded)
		assert.Equal(t, time.Second, got.Took)
	})
}

func TestAGetNeverJoinsARequestFromBeforeAWrite(t *testing.T) {
	for url, want := range map[string]string{stub.URL: "1", stub.URL + "/7": "1", "https://api.test/other": "1", "https://other.test/items": "0"} {
		inBubble(t, url, func(t *testing.T) {
			var version atomic.Int64
			rt, _ := client(stub.Func(func(req *http.Request) (*http.Response, error) {
				if req.Method == http.MethodPut {
					version.Add(1)
					return stub.Reset()(req) // it has taken effect all the same
				}
				return stub.After(time.Second, stub.Reply(200, fmt.Sprint(version.Load())))(req)
			}), coalescing)
			got := inTurn(4, func(i int) stub.Result {
				if i == 1 {
					return stub.Do(rt, stub.Request(t.Context(), "PUT", url, "new"))
				}
				return stub.Get(t.Context(), rt, stub.URL)
			})
			assert.Equal(t, want, got[2].Content)
			assert.Equal(t, got[2].Took-time.Millisecond, got[3].Took, "GETs after the write share a request")
		})
	}
}

func BenchmarkAWriteBesideGetsInFlight(b *testing.B) {
	for _, gets := range []int{1, 5000} {
		b.Run(fmt.Sprint(gets), func(b *testing.B) {
			var sent sync.WaitGroup
			rt := resilienthttp.New(stub.Func(func(req *http.Request) (*http.Response, error) {
				if req.Method == http.MethodPost {
					return plain(req)
				}
				sent.Done()
				return stub.Hang()(req)
			}), resilienthttp.WithDefault(func(p *policy) { coalescing(p); p.Fallback.Disabled = true }))
			sent.Add(gets)
			for i := range gets {
				go stub.Get(b.Context(), rt, fmt.Sprint(stub.URL, "/", i))
			}
			sent.Wait()
			for b.Loop() {
				require.NoError(b, stub.Do(rt, stub.Request(b.Context(), "POST", "https://api.test/other", "new")).Err)
			}
		})
	}
}

func TestAPostThatOnlyReadsKeepsNoGetFromJoining(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gets := slow(plain)
		rt, _ := client(stub.Func(func(req *http.Request) (*http.Response, error) {
			if req.Method == http.MethodPost {
				return plain(req)
			}
			return gets.RoundTrip(req)
		}), coalescing, func(p *policy) { p.Balance.Endpoints = []string{"https://replica.test"} }) // which changes the URL that was marked
		inTurn(3, func(i int) stub.Result {
			if i == 1 {
				return stub.Do(rt, resilienthttp.SafeToRepeat(stub.Request(t.Context(), "POST", stub.URL, "query")))
			}
			return stub.Get(t.Context(), rt, stub.URL)
		})
		assert.Equal(t, 1, gets.Count())
	})
}

func TestAFailureIsSharedAndEachCallGetsItsOwnFallback(t *testing.T) {
	for name, failure := range map[string]stub.Func{"a 503": stub.Status(503), "a reset": stub.Reset()} {
		inBubble(t, name, func(t *testing.T) {
			host := slow(failure)
			rt, _ := client(host, coalescing, func(p *policy) { p.Fallback.Respond = fallback.Fixed("text/plain", "fallback") })
			got := inTurn(2, func(i int) stub.Result {
				return stub.Get([]context.Context{t.Context(), resilienthttp.WithoutFallback(t.Context())}[i], rt, stub.URL)
			})
			assert.Equal(t, "fallback", got[0].Content)
			assert.True(t, got[1].Err != nil || strings.Contains(got[1].Content, "Unavailable"))
			assert.Equal(t, 3, host.Count())
		})
	}
}

// queueing answers 50 requests a second in order, and goes on working for callers that have left.
func queueing() stub.Func {
	var mu sync.Mutex
	free := time.Now()
	return func(req *http.Request) (*http.Response, error) {
		mu.Lock()
		wait := max(time.Until(free), 0) + 20*time.Millisecond
		free = time.Now().Add(wait)
		mu.Unlock()
		return stub.After(wait+50*time.Millisecond, stub.Status(200))(req)
	}
}

func TestCoalescingLeavesAnOverloadedHostProtected(t *testing.T) {
	for name, slots := range short.Rows(map[string]int{"automatic limit": 0, "MaxConcurrent": 10}, "automatic limit") {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rt := resilienthttp.New(queueing(), resilienthttp.WithDefault(func(p *policy) { coalescing(p); p.Bulkhead.MaxConcurrent = slots }))
				answered := 0
				for _, got := range stub.Paced(3000, 10*time.Millisecond, func(i int) stub.Result {
					return stub.GetWithin(2*time.Second, rt, fmt.Sprint(stub.URL, "/", i))
				}) {
					if got.Status == 200 {
						answered++
					}
				}
				assert.Greater(t, answered, 1100, "of the 1,500 that the host can answer")
			})
		})
	}
}

func TestARefusalOfTheLeaderIsNotShared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := resilienthttp.New(slow(stub.Status(200)), resilienthttp.WithDefault(func(p *policy) { coalescing(p); p.Bulkhead.MaxConcurrent = 1 }))
		stub.Get(t.Context(), rt, stub.URL) // so that the latency is known
		got := inTurn(3, func(i int) stub.Result {
			return stub.GetWithin([]time.Duration{time.Minute, 1500 * time.Millisecond, time.Minute}[i], rt, fmt.Sprint(stub.URL, "?", min(i, 1)))
		})
		assert.ErrorIs(t, got[1].Err, bulkhead.ErrFull, "the only slot comes too late for the leader")
		assert.Equal(t, 200, got[2].Status)
	})
}

func TestASharedRetryWaitsForItsTurnPastTheLeadersDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.After(100*time.Millisecond, stub.Status(503)), stub.Status(200))
		rt, _ := client(host, coalescing, func(p *policy) { p.Limiter.Rate, p.Limiter.MaxWait = 1, 5*time.Second })
		got := inTurn(2, func(i int) stub.Result {
			return stub.GetWithin([]time.Duration{500 * time.Millisecond, time.Minute}[i], rt, stub.URL)
		})
		assert.Equal(t, 200, got[1].Status)
		assert.Equal(t, 2, host.Count())
	})
}

func TestAPanicUnderASharedRequestReachesItsLeader(t *testing.T) {
	rt, _ := client(stub.Func(func(*http.Request) (*http.Response, error) { panic("boom") }), coalescing)
	assert.PanicsWithValue(t, "boom", func() { stub.Get(t.Context(), rt, stub.URL) })
}
