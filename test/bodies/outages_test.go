package bodies

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/replicas"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

var refused = stub.Fail(&net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED})

// serving answers with content, or a range of it, under the given ETag.
func serving(content, tag string) stub.Func {
	return func(req *http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		w.Header().Set("ETag", tag)
		// For a HEAD, ServeContent seeks to the range and copies none of it.
		head, source := req.Clone(req.Context()), strings.NewReader(content)
		head.Method = http.MethodHead
		http.ServeContent(w, head, "", time.Time{}, source)
		resp := w.Result()
		if resp.StatusCode < http.StatusMultipleChoices {
			resp.Body = io.NopCloser(io.LimitReader(source, resp.ContentLength))
		}
		return resp, nil
	}
}

// until answers as before does for the next d, and from then on as after does.
func until(d time.Duration, before, after stub.Func) stub.Func {
	end := time.Now().Add(d)
	return func(req *http.Request) (*http.Response, error) {
		if time.Now().Before(end) {
			return before(req)
		}
		return after(req)
	}
}

func TestAHostThatCutsEveryBodyGetsAFewPacedRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(cutAt(1024, serving(large, `"v1"`)))
		rt, events := client(host, classic)
		got := stub.Get(t.Context(), rt, stub.URL)
		assert.Equal(t, io.ErrUnexpectedEOF, got.Err)
		assert.Equal(t, 1+8, host.Count())
		assert.InDelta(t, 5.4, got.Took.Seconds(), 1.9)
		assert.Contains(t, events.Reasons(transport.KindResume), transport.ReasonBudget)
		assert.False(t, opened(events), "a download is one failure")
	})
}

func TestDownloadsThatKeepBreakingLeaveTheRetryBudgetToOtherCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls = 100
		host := stub.NewHost(cutAt(1024, serving(long+long+long, `"v1"`)))
		rt, _ := client(host, func(p *policy) { p.Breaker.Disabled = true })
		stub.Together(calls, func(int) stub.Result { return stub.Get(t.Context(), rt, stub.URL) })
		assert.InDelta(t, 2*calls+100, host.Count(), 5, "one free try each, and the budget for resuming")
		for range 20 {
			host.Play(stub.Reset(), plain)
			require.NoError(t, stub.Get(t.Context(), rt, stub.URL).Err)
		}
	})
}

func TestABigDownloadFinishesHoweverOftenItIsCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		content := strings.Repeat(string(noise), 18)
		const cuts = 250
		serve := serving(content, `"v1"`)
		host := stub.NewHost(append(slices.Repeat([]stub.Func{cutAt(70_000, serve)}, cuts), serve)...)
		rt, _ := client(host)
		got := stub.Get(t.Context(), rt, stub.URL)
		require.NoError(t, got.Err)
		assert.Zero(t, strings.Compare(content, got.Content))
		assert.Equal(t, cuts+1, host.Count())
	})
}

func TestResumingKeepsToTheLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt, _ := client(stub.NewHost(cutAt(1000, entire()), rest()), func(p *policy) {
			p.Limiter.Rate, p.Limiter.Burst, p.Bulkhead.MaxConcurrent = 1, 1, 1
		})
		got := stub.Get(t.Context(), rt, stub.URL)
		assert.Equal(t, long, got.Content)
		assert.GreaterOrEqual(t, got.Took, time.Second)
	})
}

func TestADownloadOutlastsARestart(t *testing.T) {
	for how, away := range map[string]stub.Func{"refused": refused, "reset": stub.Reset(), "502": stub.Status(502), "503": stub.Status(503, "Retry-After", "1")} {
		for name, c := range map[string]struct {
			downloads int
			edit      func(*policy)
		}{
			"alone":                   {1, nil},
			"with no breaker":         {1, func(p *policy) { p.Breaker.Disabled = true }},
			"with a short Total":      {1, func(p *policy) { p.Timeout.Total = time.Second }},
			"while the breaker opens": {200, nil},
		} {
			inBubble(t, how+"/"+name, func(t *testing.T) {
				cutSoon := breaking(1000, entire(), func(ctx context.Context) io.Reader { return late{ctx, time.Second, io.ErrUnexpectedEOF} })
				host := stub.NewHost(until(time.Second, cutSoon, until(4*time.Second, away, rest())))
				rt, events := client(host, c.edit)
				for _, got := range stub.Together(c.downloads, func(int) stub.Result { return stub.Get(t.Context(), rt, stub.URL) }) {
					require.NoError(t, got.Err)
					require.Equal(t, long, got.Content)
				}
				assert.Less(t, host.Count(), 3*c.downloads+25)
				assert.True(t, opened(events) || c.downloads == 1)
			})
		}
	}
}

// late is a reader that gives err after a wait.
type late struct {
	ctx  context.Context
	wait time.Duration
	err  error
}

func (l late) Read([]byte) (int, error) {
	stub.Sleep(l.ctx, l.wait)
	return 0, l.err
}

func TestLongDownloadsAllGoOnAfterARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cutSoon := breaking(1000, entire(), func(ctx context.Context) io.Reader { return late{ctx, time.Second, io.ErrUnexpectedEOF} })
		slowRest := breaking(2000, rest(), func(ctx context.Context) io.Reader { return late{ctx, 25 * time.Second, io.EOF} })
		rt, events := client(until(time.Second, cutSoon, until(4*time.Second, refused, slowRest)))
		for _, got := range stub.Together(20, func(int) stub.Result { return stub.Get(t.Context(), rt, stub.URL) }) {
			require.NoError(t, got.Err)
		}
		assert.True(t, opened(events))
	})
}

func TestADownloadWithPatienceOutlastsALongOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt, _ := client(stub.NewHost(cutAt(1000, entire()), until(time.Minute, refused, rest())))
		assert.Equal(t, long, stub.Get(resilienthttp.WithPatience(t.Context(), time.Hour), rt, stub.URL).Content)
	})
}

func TestAHostThatIsSlowToAnswerGetsAsLongForTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt, _ := client(stub.NewHost(stub.After(20*time.Second, cutAt(1000, entire())), stub.After(20*time.Second, rest())))
		assert.Equal(t, long, stub.Get(t.Context(), rt, stub.URL).Content)
	})
}

func TestWhichEndpointResumes(t *testing.T) {
	same, other := serving(long, `"v1"`), serving(long, `"v2"`)
	for name, c := range map[string]struct {
		first   func() stub.Func // the endpoint that served the first part, from then on
		second  stub.Func
		atFirst bool // no request goes to the second
	}{
		"the first, though it rests":          {func() stub.Func { return same }, other, true},
		"the first, after its restart":        {func() stub.Func { return until(3*time.Second, refused, same) }, other, false},
		"another, if the first is down":       {func() stub.Func { return refused }, same, false},
		"another, if the first hangs":         {stub.Hang, same, false},
		"another, if the first cuts more":     {func() stub.Func { return cutAt(520, same) }, same, false},
		"another, if the first sends no body": {func() stub.Func { return cutAt(0, same) }, same, false},
	} {
		inBubble(t, name, func(t *testing.T) {
			first, second := stub.NewHost(cutAt(1000, same), c.first()), stub.NewHost(c.second)
			var firstHost string
			rt, _ := client(stub.Func(func(req *http.Request) (*http.Response, error) {
				if firstHost = cmp.Or(firstHost, req.URL.Host); req.URL.Host == firstHost {
					return first.RoundTrip(req)
				}
				return second.RoundTrip(req)
			}), func(p *policy) { p.Balance.Endpoints = []string{"http://a.test", "http://b.test"} })
			got := stub.Get(t.Context(), rt, stub.URL)
			require.NoError(t, got.Err)
			assert.Equal(t, long, got.Content)
			assert.Equal(t, c.atFirst, second.Count() == 0)
		})
	}
}

func TestASpreadDownloadGoesOnAtItsAddress(t *testing.T) {
	set := replicas.Start(t, 3, false, func(i int, w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Range") == "" {
			w = &cutter{w, 1000}
		}
		file(i).serve(w, r, 2000)
	})
	for range 5 {
		rt, events := client(transport.NewBase(set.Transport(), 2), func(p *policy) { p.Balance.Spread = true })
		require.NoError(t, stub.Get(t.Context(), rt, set.URL).Err)
		assert.Equal(t, []transport.Reason{transport.ReasonResumed}, events.Reasons(transport.KindResume))
		rt.CloseIdleConnections()
	}
}
