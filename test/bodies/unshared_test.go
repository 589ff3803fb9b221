package bodies

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

var (
	withCookie = stub.Reply(200, text, "Set-Cookie", "session=1")
	slowBody   = stub.Stream(func(ctx context.Context, w io.Writer) {
		stub.Sleep(ctx, 1200*time.Millisecond)
		_, _ = io.WriteString(w, text)
	})
)

// unshareable has an answer for each reason not to share one. Each takes about 2 s in all.
var unshareable = map[string]stub.Func{
	"a cookie":              stub.After(2*time.Second, withCookie),
	"no-store":              stub.After(2*time.Second, stub.Reply(200, text, "Cache-Control", "no-store")),
	"Vary on everything":    stub.After(2*time.Second, stub.Reply(200, text, "Vary", "*")),
	"Vary on what differs":  stub.After(2*time.Second, stub.Reply(200, text, "Vary", "X-Request-Id")),
	"a stream":              stub.After(2*time.Second, stub.Reply(200, text, "Content-Type", "text/event-stream")),
	"a large body":          stub.After(2*time.Second, stub.Reply(200, large)),
	"a large, unsized body": stub.After(2*time.Second, edited(stub.Reply(200, large), unsized)),
	"a slow body":           stub.After(time.Second, slowBody),
}

// steadily makes n GETs with 3 s deadlines, about four a second, and returns the indexes of those that were lost.
func steadily(rt http.RoundTripper, n int) (lost []int) {
	for i, got := range stub.Paced(n, 260*time.Millisecond, func(i int) stub.Result {
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		defer cancel()
		return stub.Get(ctx, rt, stub.URL, "X-Request-Id", fmt.Sprint(i))
	}) {
		if got.Err != nil {
			lost = append(lost, i)
		}
	}
	return lost
}

// burst makes ten GETs at once, and returns how many requests the host got.
func burst(t *testing.T, rt http.RoundTripper, host *stub.Host) int {
	before := host.Count()
	inTurn(10, func(i int) stub.Result { return stub.Get(t.Context(), rt, stub.URL, "X-Request-Id", fmt.Sprint(i)) })
	return host.Count() - before
}

func TestOnlyTheFirstCallersWaitForAnAnswerThatCannotBeShared(t *testing.T) {
	check := func(t *testing.T, reply stub.Func, edit func(*policy)) {
		require.Empty(t, steadily(reply, 40), "a plain client")
		rt, _ := client(reply, coalescing, edit)
		assert.Subset(t, []int{1, 2, 3, 4}, steadily(rt, 40), "only calls that came early in the first request are lost")
		time.Sleep(time.Hour)
		assert.Empty(t, steadily(rt, 40))
	}
	for name, reply := range short.Rows(unshareable, "a cookie") {
		inBubble(t, name, func(t *testing.T) { check(t, reply, nil) })
	}
	inBubble(t, "an opaque transport", func(t *testing.T) {
		check(t, stub.After(2*time.Second, plain), func(p *policy) { p.Fallback.Key = nil })
	})
}

func TestSharingReturnsWithTheFirstAnswerThatCanBeShared(t *testing.T) {
	for name, reply := range unshareable {
		inBubble(t, name, func(t *testing.T) {
			host := stub.NewHost(reply)
			rt, _ := client(host, coalescing)
			assert.Equal(t, 10, burst(t, rt, host))
			host.Play(stub.After(time.Second, plain))
			assert.Equal(t, 10, burst(t, rt, host), "nobody waits until an answer shows the change")
			assert.Equal(t, 1, burst(t, rt, host))
		})
	}
}

func TestWhatALoneCallShows(t *testing.T) {
	inBubble(t, "its headers stop and restart sharing", func(t *testing.T) {
		host := stub.NewHost(unshareable["a cookie"])
		rt, _ := client(host, coalescing)
		stub.Get(t.Context(), rt, stub.URL)
		assert.Empty(t, steadily(rt, 10))
		host.Play(stub.After(time.Second, plain))
		stub.Get(t.Context(), rt, stub.URL)
		assert.Equal(t, 1, burst(t, rt, host))
	})
	inBubble(t, "its body is not read ahead, and changes nothing", func(t *testing.T) {
		host := slow(slowBody)
		rt, _ := client(host, coalescing)
		burst(t, rt, host)
		start := time.Now()
		resp, err := rt.RoundTrip(stub.Request(t.Context(), "GET", stub.URL, ""))
		require.NoError(t, err)
		assert.Equal(t, time.Second, time.Since(start))
		_, _ = io.Copy(io.Discard, resp.Body)
		resp.Body.Close()
		assert.Empty(t, steadily(rt, 10))
	})
}

func TestAFailureSaysNothingOfWhetherAPageCanBeShared(t *testing.T) {
	once := func(p *policy) { p.Retry.Disabled, p.Breaker.Disabled = true, true }
	inBubble(t, "an error page with a cookie does not stop sharing", func(t *testing.T) {
		host := slow(stub.Status(503, "Set-Cookie", "session=1"))
		rt, _ := client(host, coalescing, once)
		assert.Equal(t, 10, burst(t, rt, host))
		host.Play(stub.After(time.Second, plain))
		assert.Equal(t, 1, burst(t, rt, host))
	})
	inBubble(t, "one without does not restart it", func(t *testing.T) {
		host := slow(withCookie)
		rt, _ := client(host, coalescing, once)
		burst(t, rt, host)
		host.Play(stub.After(time.Second, stub.Status(503)))
		burst(t, rt, host)
		host.Play(unshareable["a cookie"])
		assert.Empty(t, steadily(rt, 10))
	})
}

func TestABrokenBodyDoesNotStopSharing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := slow(cutAt(5, plain))
		rt, _ := client(host, coalescing, func(p *policy) { p.Breaker.Disabled = true })
		burst(t, rt, host)
		host.Play(stub.After(time.Second, plain))
		assert.Equal(t, 1, burst(t, rt, host))
	})
}

func TestCallersWaitOnlyForThoseWhoAgreeInARememberedVary(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := slow(stub.Reply(200, text, "Vary", "Accept-Encoding", "Vary", "User-Agent"))
		rt, _ := client(host, coalescing)
		headers := [][]string{nil, {"User-Agent", "other"}}
		get := func(i int) stub.Result { return stub.Get(t.Context(), rt, stub.URL, headers[i%2]...) }
		inTurn(2, get)
		for range 3 {
			before := host.Count()
			for _, got := range inTurn(10, get) {
				assert.LessOrEqual(t, got.Took, time.Second)
			}
			assert.Equal(t, 2, host.Count()-before)
		}
	})
}

func TestAHostsLatestUnshareableGetsAreRemembered(t *testing.T) {
	short.Skip(t, "makes 6,000 calls")
	for others, remembered := range map[int]bool{1023: true, 2048: false} {
		inBubble(t, fmt.Sprint(others, " others"), func(t *testing.T) {
			rt, _ := client(unshareable["a cookie"], coalescing)
			stub.Get(t.Context(), rt, stub.URL)
			for range 2 { // the second round shows that a GET in use keeps its place
				for i := range others {
					stub.Get(t.Context(), rt, fmt.Sprint(stub.URL, "?", i, time.Now().Unix()))
				}
				assert.Equal(t, remembered, len(steadily(rt, 3)) == 0)
			}
		})
	}
}

func TestAnUnshareablePageLeavesOthersShared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(withCookie, stub.After(time.Second, plain))
		rt, _ := client(host, coalescing)
		stub.Get(t.Context(), rt, stub.URL+"?login")
		assert.Equal(t, 1, burst(t, rt, host))
	})
}

func TestEachCallerGetsItsOwnValueIfTheAnswerForbidsReuse(t *testing.T) {
	for name, c := range map[string]struct {
		status       int
		cacheControl string
		values       int
	}{
		"no-store":                  {200, "no-store", 10},
		"no-store among others":     {200, "private; No-Store, max-age=0", 10},
		"no-cache":                  {200, "no-cache", 10},
		"a redirect":                {302, "no-store", 10},
		"merely stale at once":      {200, "private, max-age=0", 1},
		"a failure is still shared": {500, "no-store", 1},
	} {
		inBubble(t, name, func(t *testing.T) {
			var minted atomic.Int64
			host := slow(func(req *http.Request) (*http.Response, error) {
				return stub.Reply(c.status, fmt.Sprint(minted.Add(1)), "Cache-Control", c.cacheControl)(req)
			})
			values := func(rt http.RoundTripper) int {
				seen := map[string]bool{}
				for _, got := range inTurn(10, func(int) stub.Result { return stub.Get(t.Context(), rt, stub.URL) }) {
					require.NoError(t, got.Err)
					seen[got.Content] = true
				}
				return len(seen)
			}
			require.Equal(t, 10, values(host), "a plain client")
			rt, _ := client(host, coalescing)
			assert.Equal(t, c.values, values(rt))
		})
	}
}
