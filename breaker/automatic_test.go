package breaker_test

import (
	"context"
	"errors"
	"fmt"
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
	return stub.Together(n, func(i int) stub.Result {
		time.Sleep(time.Duration(i) * gap)
		return stub.GetWithin(deadline, r, fmt.Sprint(stub.URL, "/", i))
	})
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
		var waited time.Duration
		for _, got := range r.offer(3000, 10*ms, 10*s)[2000:] {
			waited += got.Took
		}
		assert.Less(t, waited/1000, s)
	})
}

func TestDeadlinesOnAnUnknownRouteSayNothingOfAPatientCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.host.Play(stub.After(3*s, ok))
		for range 5 {
			stub.GetWithin(s, r, stub.URL)
		}
		assert.ErrorIs(t, stub.GetWithin(s, r, stub.URL).Err, breaker.ErrOpen)
		assert.Equal(t, stub.Result{Status: 200, Took: 3 * s}, statusOf(stub.GetWithin(10*s, r, stub.URL)))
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
		results := stub.Together(1000, func(i int) stub.Result {
			time.Sleep(time.Duration(i) * 10 * ms)
			return stub.GetWithin(s, rt, stub.URL)
		})
		assert.Zero(t, lost(results[650:]), "from 1.5 s after the inner route is back")
	})
}

// outage makes the host fail from 2 s to 22 s.
func (r rig) outage() {
	r.host.Play(stub.After(20*ms, ok))
	time.AfterFunc(2*s, func() { r.host.Play(stub.After(20*ms, unavailable)) })
	time.AfterFunc(22*s, func() { r.host.Play(stub.After(20*ms, ok)) })
}

func TestLoopOfWorkersWaitsOutAnOutage(t *testing.T) {
	for rest, mostRefused := range map[time.Duration]int32{0: 12, 10 * ms: 50} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig()
			r.outage()
			var refused atomic.Int32
			stub.Together(8, func(worker int) stub.Result {
				for i := range 1000 {
					if !r.sent("GET", fmt.Sprint("/items/", worker*1000+i), "") {
						refused.Add(1)
					}
					time.Sleep(rest)
				}
				return stub.Result{}
			})
			assert.Less(t, refused.Load(), mostRefused, "with %v between calls", rest)
			assert.Equal(t, closed, r.state())
		})
	}
}

// loop has eight workers call for new items until the end, and returns their results.
func (r rig) loop(end, deadline time.Duration) (results []stub.Result) {
	var mu sync.Mutex
	var item atomic.Int64
	start := time.Now()
	stub.Together(8, func(int) stub.Result {
		for time.Since(start) < end {
			got := stub.GetWithin(deadline, r, fmt.Sprint(stub.URL, "/", item.Add(1)))
			mu.Lock()
			results = append(results, got)
			mu.Unlock()
		}
		return stub.Result{}
	})
	return results
}

func TestLoopResumesWithinASecondOfALongOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.host.Play(stub.After(20*ms, unavailable))
		time.AfterFunc(20*time.Minute, func() {
			assert.LessOrEqual(t, r.cooldown(), s)
			r.host.Play(stub.After(20*ms, ok))
		})
		r.loop(20*time.Minute+2*s, time.Hour)
		assert.Equal(t, closed, r.state())
	})
}

func TestLoopThatItsDeadlinesSlowIsLetThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.host.Play(stub.After(20*ms, ok))
		time.AfterFunc(s, func() { r.host.Play(stub.Hang()) })
		refused := slices.DeleteFunc(r.loop(time.Minute, 400*ms), func(got stub.Result) bool { return !errors.Is(got.Err, breaker.ErrOpen) })
		assert.Less(t, len(refused), 100)
	})
}

func TestFewSlowWorkersAreSeenToSpeedUpInAHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, start := newRig(), time.Now()
		r.host.Play(stub.After(1400*ms, ok))
		time.AfterFunc(time.Minute, func() { r.host.Play(stub.Hang()) })
		var item, refused atomic.Int64
		stub.Together(4, func(worker int) stub.Result {
			for time.Sleep(time.Duration(worker) * 500 * ms); time.Since(start) < 10*time.Minute; time.Sleep(1500 * ms) {
				if errors.Is(stub.GetWithin(4*s, r, fmt.Sprint(stub.URL, "/", item.Add(1))).Err, breaker.ErrOpen) {
					refused.Add(1)
				}
			}
			return stub.Result{}
		})
		assert.Less(t, refused.Load(), int64(300))
	})
}

func TestIndependentCallersAreRefusedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.outage()
		results := r.offer(4000, 5*ms, time.Minute)
		for _, got := range results[:640] { // up to the first 1.2 s of the outage, which may yet be a blip
			require.Less(t, got.Took, 1200*ms)
		}
		for _, got := range results[640:] {
			require.Less(t, got.Took, 50*ms)
		}
		assert.Less(t, r.host.Count(), 1000)
	})
}

func TestOnlyAsManyWaitAsALoopCanHave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.outage()
		r.offer(1000, 5*ms, time.Minute) // four or five in flight
		waited := 0
		for _, got := range stub.Together(1000, func(int) stub.Result { return r.get("/items/1") }) {
			if got.Took > 60*ms {
				waited++
			}
		}
		assert.InDelta(t, 9, waited, 1)
	})
}

func TestLoopLosesFewCallsToProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.outage()
		failed := slices.DeleteFunc(r.loop(25*s, time.Minute), func(got stub.Result) bool { return got.Status != 503 })
		assert.Less(t, len(failed), 80, "in an outage of 20 s")
	})
}
