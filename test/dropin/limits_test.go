package dropin_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/transport"
)

// assertWithinRate checks every span between two requests.
func assertWithinRate(t *testing.T, host *stub.Host, rate float64, burst int) {
	t.Helper()
	seen := host.Seen()
	slices.SortFunc(seen, func(a, b stub.Seen) int { return a.At.Compare(b.At) })
	require.Greater(t, len(seen), 2*burst)
	var level float64 // of a bucket that each request fills and time drains
	for i, s := range seen {
		level = max(level-rate*s.At.Sub(seen[max(i-1, 0)].At).Seconds(), 0) + 1
		require.LessOrEqual(t, level, float64(burst)+0.001, "request %d", i+1)
	}
}

func TestRetriesAndHedgesStayWithinTheRate(t *testing.T) {
	for name, answer := range map[string]stub.Func{
		"always 429":   stub.Status(429),
		"always reset": stub.Reset(),
		"always slow":  stub.After(time.Second, stub.Status(204)),
	} {
		bubble(t, name, func(t *testing.T) {
			host := stub.NewHost(answer)
			rt := tuned(host, func(p *policy) {
				p.Limiter.Rate = 5
				p.Retry.Hedge.Enabled, p.Retry.Hedge.Delay = true, time.Millisecond
			})
			stub.Together(100, func(int) stub.Result { return get(t, rt, stub.URL) })
			assertWithinRate(t, host, 5, 5)
		})
	}
}

func TestRateHoldsAsAQueueEmpties(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wakes := time.Now().Add(4 * time.Second)
		host := stub.NewHost(func(req *http.Request) (*http.Response, error) {
			return stub.After(time.Until(wakes), stub.Status(204))(req)
		})
		rt := tuned(host, func(p *policy) { p.Limiter.Rate = 100 })
		for _, got := range stub.Together(800, func(int) stub.Result { return get(t, rt, stub.URL) }) {
			require.NoError(t, got.Err)
		}
		assertWithinRate(t, host, 100, 100)
	})
}

func TestCancelledWaitersDelayNobody(t *testing.T) {
	for name, edit := range map[string]func(*policy){
		"at a rate":   func(p *policy) { p.Limiter.Rate = 10 },
		"at a window": func(p *policy) { p.Limiter.Windows = []limiter.Window{{Count: 1, Per: 100 * time.Millisecond}} },
	} {
		bubble(t, name, func(t *testing.T) {
			rt := tuned(stub.Status(204), edit)
			ctx := canceledAfter(t, time.Millisecond, nil)
			stub.Together(300, func(int) stub.Result { return stub.Get(ctx, rt, stub.URL) })
			got := get(t, rt, stub.URL)
			assert.NoError(t, got.Err)
			assert.LessOrEqual(t, got.Took, 100*time.Millisecond)
		})
	}
}

// Only a real clock can give goroutines their times out of order. A slow machine
// lengthens the run, which cannot fail it.
func TestManyGoroutinesNeverPassTheRate(t *testing.T) {
	const rate, burst = 2000, 10
	var sent atomic.Int64
	start := time.Now()
	rt := limiter.New(stub.Func(func(req *http.Request) (*http.Response, error) {
		sent.Add(1)
		return stub.Reply(204, "")(req)
	}), func(c *limiter.Config) { c.Rate, c.Burst, c.MaxWait = rate, burst, 0 })

	stub.Together(64, func(int) (last stub.Result) {
		for sent.Load() < 500 {
			last = get(t, rt, stub.URL)
		}
		return last
	})
	assert.LessOrEqual(t, float64(sent.Load()), burst+rate*time.Since(start).Seconds())
}

func TestUnclosedResponseDoesNotKeepItsSlot(t *testing.T) {
	large := strings.Repeat("x", 100_000)
	for name, row := range map[string]struct {
		answer http.HandlerFunc
		read   int64
		wait   time.Duration
	}{
		"read to EOF":             {reply(200, "content"), 100, 0},
		"read to a failure":       {flushed(reply(200, "half", "Content-Length", "8"), drop), 100, 0},
		"empty":                   {reply(200, ""), 0, 0},
		"a 204":                   {reply(204, ""), 0, 0},
		"never touched":           {reply(200, "content"), 0, 5 * time.Second},
		"never touched, chunked":  {reply(200, large), 0, 5 * time.Second},
		"left half read":          {reply(200, large, "Content-Length", "100000"), 50_000, 5 * time.Second},
		"a failure, never opened": {reply(404, "no"), 0, 5 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, p protocol) {
				s := serve(t, p, row.answer)
				rt := tuned(s.base(), func(p *policy) { p.Bulkhead.MaxConcurrent = 2 })
				for range 8 {
					start := time.Now()
					resp := open(t, rt, s.url)
					require.LessOrEqual(t, time.Since(start), row.wait)
					_, _ = io.CopyN(io.Discard, resp.Body, row.read)
				}
			})
		})
	}
}

func TestResponseThatLostItsSlotStaysReadable(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, reply(200, "content"))
		rt := tuned(s.base(), func(p *policy) { p.Bulkhead.MaxConcurrent = 1 })
		first := open(t, rt, s.url)
		assertAnswer(t, get(t, rt, s.url), 200, "content")
		assertAnswer(t, stub.Do(stub.Func(func(*http.Request) (*http.Response, error) { return first, nil }), nil), 200, "content")
		assert.Zero(t, stateOf(t, rt).InFlight)
	})
}

func TestDownloadsHoldSlotsAndStreamsDoNot(t *testing.T) {
	calls := short.Or(300, 30)
	for name, row := range map[string]struct {
		header []string
		want   int
	}{
		"downloads":     {[]string{"Content-Length", "3"}, 10},
		"event streams": {[]string{"Content-Type", "text/event-stream"}, calls},
	} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, p protocol) {
				var mu sync.Mutex
				var active, peak int
				count := func(change int) http.HandlerFunc {
					return func(http.ResponseWriter, *http.Request) {
						mu.Lock()
						defer mu.Unlock()
						active += change
						peak = max(peak, active)
					}
				}
				s := serveWith(t, p, func(s *http.Server) { s.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: 1000} })
				rt := tuned(s.base(), func(p *policy) { p.Bulkhead.MaxConcurrent = 10 })
				warm(t, s, rt, flushed(reply(200, "a", row.header...), count(1), after(7*time.Second, write("b")), after(time.Second, count(-1)), write("c")))

				for _, got := range stub.Together(calls, func(int) stub.Result { return stub.GetWithin(time.Hour, rt, s.url) }) {
					assertAnswer(t, got, 200, "abc")
				}
				mu.Lock()
				defer mu.Unlock()
				assert.Equal(t, row.want, peak)
			})
		})
	}
}

func TestMemoryIsBoundedWhateverTheNumberOfHosts(t *testing.T) {
	short.Skip(t, "calls 30,000 hosts")
	synctest.Test(t, func(t *testing.T) { // where no timer outlasts its call
		const remembered = 10_000
		rt := tuned(stub.Reset(), func(p *policy) { p.Retry.MaxAttempts = 1 }, resilienthttp.WithHost("named.test", touchy),
			resilienthttp.WithHost("named.test", func(p *policy) { p.Breaker.Cooldown = time.Hour }))
		get(t, rt, "https://named.test/")
		hosts := 0
		growth := func(more int) int64 {
			before := liveHeap()
			for range more {
				hosts++
				require.Error(t, get(t, rt, fmt.Sprintf("https://h%d.test/", hosts)).Err)
			}
			return liveHeap() - before
		}

		filling, full := growth(remembered), growth(2*remembered)
		assert.Less(t, full, filling/10)
		assert.Len(t, rt.Hosts(), remembered+1)
		assert.ErrorIs(t, get(t, rt, "https://named.test/").Err, breaker.ErrOpen, "a named host is never forgotten")
	})
}

// watcher keeps the means to read a client's status.
type watcher struct {
	transport.ObserverFunc
	read func() (transport.Status, bool)
}

func (w *watcher) Watch(read func() (transport.Status, bool)) { w.read = read }

func TestMemoryIsBoundedWhateverIsCached(t *testing.T) {
	short.Skip(t, "reads 256 MiB")
	const limit = 64 << 20
	large := strings.Repeat("x", 512<<10)
	for name, answer := range map[string]stub.Func{
		"large bodies": stub.Reply(200, large),
		"large headers": func(req *http.Request) (*http.Response, error) {
			return stub.Reply(200, "", "X-Large", strings.Clone(large))(req)
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := &watcher{ObserverFunc: func(transport.Event) {}}
			rt, before := tuned(answer, maxStale, resilienthttp.WithObserver(w)), liveHeap()
			for i := range 2 * limit / len(large) {
				resp := open(t, rt, fmt.Sprint(stub.URL, "?", i))
				_, err := io.Copy(io.Discard, resp.Body)
				require.NoError(t, err)
			}
			assert.Less(t, liveHeap()-before, int64(limit*5/4))
			status, _ := w.read()
			assert.InDelta(t, limit, status.CacheBytes, 1<<20)
			assert.Len(t, rt.Hosts(), 1)
		})
	}
}

func TestFinishedCallsLeaveNothingOnALongLivedContext(t *testing.T) {
	short.Skip(t, "makes 40,000 calls")
	left := func(t *testing.T) int64 {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		rt := resilienthttp.New(stub.Reply(200, "content"))
		before := liveHeap()
		for range 10_000 {
			stub.Get(ctx, rt, stub.URL)
			stub.Do(rt, stub.Request(ctx, http.MethodPost, stub.URL, "post"))
		}
		return liveHeap() - before
	}
	bubble(t, "in virtual time", func(t *testing.T) { assert.Less(t, left(t), int64(500_000)) })
	// Timers are reused in real time. The race detector makes a sync.Pool drop
	// a quarter of them, and each of those stays until it has fired.
	assert.Less(t, left(t), int64(2_000_000))
}
