package breaker_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// down returns a breaker that failures of /items have just opened.
func down(t *testing.T) rig {
	r := newRig()
	r.play("ffff.f")
	require.Equal(t, open, r.state())
	return r
}

// sent reports whether a request reaches the host.
func (r rig) sent(method, path, content string) bool {
	got := stub.Do(r, stub.Request(context.Background(), method, "https://api.test"+path, content))
	return !errors.Is(got.Err, breaker.ErrOpen)
}

// offer starts a call for a new item every gap, without waiting for the one before.
func (r rig) offer(n int, gap, deadline time.Duration) []stub.Result {
	return stub.Paced(n, gap, func(i int) stub.Result {
		return stub.GetWithin(deadline, r, fmt.Sprint(stub.URL, "/", i))
	})
}

func lost(results []stub.Result) (n int) {
	for _, got := range results {
		if got.Status != 200 {
			n++
		}
	}
	return n
}

func TestOnlyWhatIsLikeTheFailedIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := down(t)
		assert.False(t, r.sent("GET", "/items", ""), "the URL that failed five times")
		assert.False(t, r.sent("GET", "/items/", ""))
		assert.True(t, r.sent("PUT", "/items", ""))
		assert.True(t, r.sent("GET", "/items?page=2", ""))

		for i := range 16 {
			assert.True(t, r.sent("GET", "/users/"+strings.Repeat("x", i+1), ""))
		}
		assert.False(t, r.sent("GET", "/users/ann/keys", ""), "below a path with 16 failed children")
		assert.True(t, r.sent("GET", "/orders/1", ""))
	})
}

func TestPlain500SpeaksOfTheRequestsBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := down(t)
		r.host.Play(stub.Status(500))
		for i := range 17 {
			assert.Equal(t, i < 16, r.sent("POST", "/graphql", "query"), "call %d", i)
		}
	})
}

func TestFailuresAllOverCondemnTheWholeHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := down(t)
		i := 0
		for i < 512 && r.sent("GET", fmt.Sprintf("/%d/%d/%d", i/64, i/8%8, i%8), "") { // no path has more than 8 children
			i++
		}
		assert.InDelta(t, 240, i, 10)
	})
}

func TestBusyCallersProbeEveryFiftyRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.host.Play(unavailable)
		r.offer(20_000, 3*ms, s)
		before := r.host.Count()
		r.offer(1020, 3*ms, s) // in 3 s, when the clock asks for a probe every 1.5 s
		assert.InDelta(t, 20, r.host.Count()-before, 2)
	})
}

func TestFailureOfARequestOlderThanASuccessDoesNotCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.host.Play(stub.After(2*s, unavailable))
		time.AfterFunc(s, func() { r.play("s") })
		r.offer(20, ms, time.Minute)
		assert.Equal(t, closed, r.state())
	})
}

func TestSlowAnswerFromBeforeTheFailuresDoesNotEndThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.host.Play(stub.After(3*s, ok))
		go r.get("/reports")
		r.play(".ffff.f..")
		assert.Equal(t, open, r.state())
	})
}

func TestAttemptThatOutlivesTheFailuresLetsCallsPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := down(t)
		r.host.Play(stub.Hang(), unavailable)
		go stub.Get(t.Context(), r, "https://api.test/reports")
		for _, tc := range []struct {
			after time.Duration
			sent  int
		}{{s, 3}, {30 * s, 1}} { // by then it is taken to hang, and only a probe goes
			time.Sleep(tc.after)
			before := r.host.Count()
			r.play("fff")
			assert.Equal(t, tc.sent, r.host.Count()-before)
		}
	})
}

func TestAttemptThatOutlivesTheFailuresKeepsItClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.play("f")
		r.host.Play(stub.Hang())
		go stub.Get(t.Context(), r, "https://api.test/reports")
		r.play(".ffffff")
		assert.Equal(t, closed, r.state())
	})
}

func TestCallWaitsForTheResultOfAYoungProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.host.Play(stub.After(80*ms, ok))
		r.get("/items")
		r.host.Play(stub.After(80*ms, unavailable))
		for r.state() == closed {
			r.get("/items")
		}
		time.Sleep(s)
		r.host.Play(stub.After(80*ms, ok))
		go r.get("/items")
		time.Sleep(30 * ms)
		assert.Equal(t, stub.Result{Status: 200, Took: 130 * ms}, statusOf(r.get("/items")))
	})
}

func TestCallWaitsOnlyBrieflyForAProbeOfAHostThatNeverAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.host.Play(stub.Hang())
		results := r.offer(3000, 10*ms, 10*s)[2000:]
		refused := 0
		for _, got := range results {
			if errors.Is(got.Err, breaker.ErrOpen) {
				refused++
				require.Equal(t, s, got.Took)
			}
		}
		assert.Greater(t, refused, 900)
	})
}

func TestServerThatCallsBackThroughTheBreakerRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var rt http.RoundTripper
		start := time.Now()
		rt = breaker.New(stub.Func(func(req *http.Request) (*http.Response, error) {
			time.Sleep(ms)
			if at := time.Since(start); req.URL.Path == "/stock" && at > s && at < 5*s || req.URL.Path != "/stock" && stub.Get(req.Context(), rt, "https://api.test/stock").Status != 200 {
				return unavailable(req)
			}
			return ok(req)
		}))
		results := stub.Paced(1000, 10*ms, func(int) stub.Result {
			return stub.GetWithin(s, rt, stub.URL)
		})
		assert.Zero(t, lost(results[650:]), "from 1.5 s after the inner route is back")
	})
}

func TestBurstFollowsAProbeOfAHostThatNeverAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.host.Play(stub.After(ms, stub.Reset()))
		r.offer(100, 20*ms, time.Minute)
		require.NotEqual(t, closed, r.state())
		time.Sleep(time.Minute)
		r.host.Play(stub.After(5*s, ok))
		assert.Zero(t, lost(r.offer(100, 0, time.Minute)))
	})
}

func TestSlowHostMustFailForSixOfItsQuickestAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.host.Play(stub.After(2*s, ok))
		r.get("/items")
		r.play("ffff...........f")
		assert.Equal(t, closed, r.state())
		r.play(".f")
		assert.Equal(t, open, r.state())
	})
}
