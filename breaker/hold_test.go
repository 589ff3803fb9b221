package breaker_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func lost(results []stub.Result) (n int) {
	for _, got := range results {
		if got.Status != 200 {
			n++
		}
	}
	return n
}

// blip has the host give the status for 600 ms, and returns how many of the 120 calls in that time were lost.
func blip(status int, deadline time.Duration) int {
	r := newRig()
	r.host.Play(stub.After(2*ms, ok))
	time.AfterFunc(s, func() { r.host.Play(stub.After(2*ms, stub.Status(status))) })
	time.AfterFunc(1600*ms, func() { r.host.Play(stub.After(2*ms, ok)) })
	return lost(r.offer(600, 5*ms, deadline))
}

func TestCallsWaitOutABlip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.Less(t, blip(503, 10*s), 30)
		assert.InDelta(t, 112, blip(503, 100*ms), 4, "a call is held for half its time at most, and then sent")
		assert.InDelta(t, 120, blip(500, 10*s), 1, "plain 500s may be bad items, which waiting does not mend")
	})
}

func TestCallsAreHeldBackFromAHostThatHasGoneSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.host.Play(stub.After(20*ms, ok))
		time.AfterFunc(s, func() { r.host.Play(stub.Hang()) })
		time.AfterFunc(9*s, func() { r.host.Play(stub.After(20*ms, ok)) })
		assert.Less(t, lost(r.offer(1000, 10*ms, 20*s)), 200, "of the 800 that came during the hang")
	})
}

// reportsDuringHang calls a quick and a slow route for 30 s. From 10 s to 20 s the paths
// with the given prefix hang. It returns the results of the slow route in that time.
func reportsDuringHang(prefix string) []stub.Result {
	start := time.Now()
	rt := breaker.New(stub.Func(func(req *http.Request) (*http.Response, error) {
		switch at := time.Since(start); {
		case at >= 10*s && at < 20*s && strings.HasPrefix(req.URL.Path, prefix):
			return stub.Hang()(req)
		case strings.HasPrefix(req.URL.Path, "/reports"):
			return stub.After(3*s, ok)(req)
		}
		return stub.After(20*ms, ok)(req)
	}))
	call := func(route string) []stub.Result {
		return stub.Together(1500, func(i int) stub.Result {
			time.Sleep(time.Duration(i) * 20 * ms)
			return stub.GetWithin(30*s, rt, fmt.Sprint("https://api.test/", route, "/", i))
		})
	}
	quick, done := context.WithCancel(context.Background())
	go func() { call("items"); done() }()
	reports := call("reports")
	<-quick.Done()
	return reports[500:1000]
}

func TestSlowRouteIsHeldBackOnceAQuickOneHasHung(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assert.Less(t, lost(reportsDuringHang("/")), 160, "of 500")
	})
}

func TestRouteThatStillAnswersIsNotHeldBackByOneThatHasHung(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reports := reportsDuringHang("/items")
		assert.Zero(t, lost(reports))
		for _, got := range reports[200:] {
			assert.Equal(t, 3*s, got.Took)
		}
	})
}

func TestRareRouteIsNotHeldBackByABusyOneThatHasHung(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, start := newRig(), time.Now()
		r.host.Play(func(req *http.Request) (*http.Response, error) {
			if time.Since(start) > s && strings.HasPrefix(req.URL.Path, "/items") {
				return stub.Hang()(req)
			}
			return stub.After(20*ms, ok)(req)
		})
		routes := strings.Fields("cart login orders users stock")
		call := func(i int) stub.Result { return stub.GetWithin(10*s, r, "https://api.test/"+routes[i]) }
		stub.Together(len(routes), call)

		done := make(chan []stub.Result)
		go func() { done <- r.offer(1000, 10*ms, 20*s) }()
		time.Sleep(5*s + ms)
		for _, got := range stub.Together(len(routes), call) {
			assert.Equal(t, 20*ms, got.Took)
		}
		<-done
	})
}

func TestSlowAnswersFromBeforeAHangDoNotHideIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		rt := breaker.New(stub.Func(func(req *http.Request) (*http.Response, error) {
			switch at := time.Since(start); {
			case at >= 20*s && at < 30*s:
				return stub.Hang()(req)
			case strings.HasSuffix(req.URL.Path, "0"):
				return stub.After(8*s, ok)(req)
			}
			return stub.After(50*ms, ok)(req)
		}))
		results := stub.Together(1600, func(i int) stub.Result {
			time.Sleep(time.Duration(i) * 20 * ms)
			return stub.GetWithin(10*time.Minute, rt, fmt.Sprint(stub.URL, "/", i))
		})
		assert.Less(t, lost(results), 450, "of the 500 that came during the hang")
	})
}

func TestHowLongABlipHoldsACall(t *testing.T) {
	for name, tc := range map[string]struct {
		edit        func(*breaker.Config)
		calls, path string
		want        time.Duration
	}{
		"for half its time":                {nil, "ffffff", "/items", 75 * ms},
		"no longer under MaxWait":          {patient, "ffffff", "/items", 75 * ms},
		"not if it is unlike the failures": {nil, "ffffff", "/orders", 0},
		"not within eight usual gaps":      {nil, "s..s..sffffff", "/items", 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(tc.edit)
				r.play(tc.calls)
				assert.Equal(t, stub.Result{Status: 503, Took: tc.want}, statusOf(stub.GetWithin(150*ms, r, "https://api.test"+tc.path)))
			})
		})
	}
}

func TestCallsToAHostThatMayOnlyHaveSlowedAreNotHeld(t *testing.T) {
	for name, tc := range map[string]struct {
		answers  int
		deadline time.Duration
	}{
		"with no time to spare":            {20, 5 * s},
		"with too few answers to judge by": {3, time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig()
				r.host.Play(stub.After(200*ms, ok))
				r.offer(tc.answers, s, s)
				r.host.Play(stub.After(4*s, ok))
				for _, got := range r.offer(100, 30*ms, tc.deadline) {
					assert.Equal(t, stub.Result{Status: 200, Took: 4 * s}, statusOf(got))
				}
			})
		})
	}
}

func TestNewRouteIsNotHeldBackByOneThatHasHung(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.host.Play(stub.After(20*ms, ok))
		r.offer(20, s, s)
		r.host.Play(stub.After(time.Minute, ok))
		go r.offer(50, 100*ms, time.Hour)
		time.Sleep(6 * s)
		r.host.Play(stub.After(3*s, ok))
		for _, got := range stub.Together(5, func(i int) stub.Result {
			time.Sleep(time.Duration(i) * ms)
			return r.get("/reports")
		}) {
			assert.Equal(t, 3*s, got.Took)
		}
		time.Sleep(time.Hour)
	})
}

func TestSilenceFromBeforeTheFirstAnswerHoldsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.host.Play(stub.After(3*s, ok))
		go r.offer(12, ms, time.Hour)
		time.Sleep(100 * ms)
		r.host.Play(stub.Status(http.StatusNotFound)) // a sign of life, but no measure of the work
		r.offer(1, 0, s)
		time.Sleep(2 * s)
		r.host.Play(stub.After(3*s, ok))
		for _, got := range r.offer(100, 30*ms, time.Hour) {
			assert.Equal(t, stub.Result{Status: 200, Took: 3 * s}, statusOf(got))
		}
	})
}
