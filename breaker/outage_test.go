package breaker_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func TestFiveFailuresCondemnTheirURLAlone(t *testing.T) {
	for name, tc := range map[string]struct {
		reply         stub.Func
		path, content string
	}{
		"resets":               {stub.Reset(), "/items", ""},
		"503s with a body":     {unavailable, "/items", "query"},
		"500s with no body":    {stub.Status(500), "/items", ""},
		"503s for a deep path": {unavailable, strings.Repeat("/a", 600), ""},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig()
				r.host.Play(stub.After(250*ms, tc.reply))
				for i := range 6 {
					assert.Equal(t, i < 5, r.sent("POST", tc.path, tc.content), "call %d", i)
				}
				assert.True(t, r.sent("POST", "/orders", ""))
			})
		})
	}
}

func TestManyFailuresUnderOnePathSpareTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.host.Play(stub.Status(500))
		for i := range 600 {
			r.get(fmt.Sprint("/items/", i))
		}
		r.play(".e")
		assert.False(t, r.sent("GET", "/items/new", ""))
		assert.True(t, r.sent("GET", "/orders", ""))
	})
}

func TestPatientCallerIsRefusedIfTheRouteIsNotMerelySlow(t *testing.T) {
	for name, tc := range map[string]struct {
		before    string
		deadlines int
	}{
		"it has been answered quickly": {"s", 5},
		"it has failed outright":       {"ffff", 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig()
				r.play(tc.before)
				r.host.Play(stub.Hang())
				for range tc.deadlines {
					stub.GetWithin(s, r, stub.URL)
				}
				assert.ErrorIs(t, stub.GetWithin(10*s, r, stub.URL).Err, breaker.ErrOpen)
			})
		})
	}
}

func TestThrottledCallThatWasNoProbeBringsNoProbeForward(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := down(t)
		r.host.Play(stub.Status(429))
		require.True(t, r.sent("GET", "/orders", ""))
		assert.False(t, r.sent("GET", "/items", ""))
	})
}

func TestLongPollInFlightDoesNotKeepItClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.play("f")
		r.host.Play(stub.Hang())
		go stub.Get(t.Context(), r, "https://api.test/changes?wait=5m")
		r.play(".ffff")
		assert.Equal(t, open, r.state())
	})
}

func TestWorkerThatQuickFailuresHaveSpedUpIsALoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, refused := newRig(), 0
		r.host.Play(stub.After(450*ms, ok))
		time.AfterFunc(5*s, func() { r.host.Play(unavailable) })
		for start := time.Now(); time.Since(start) < 20*s; time.Sleep(50 * ms) {
			if !r.sent("GET", "/items", "") {
				refused++
			}
		}
		assert.Less(t, refused, 20)
	})
}

func TestSmallBurstOfSteadyCallersIsNoLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.outage()
		r.offer(500, 10*ms, time.Minute)
		for _, got := range stub.Together(12, func(int) stub.Result { return r.get("/items/1") }) {
			assert.Less(t, got.Took, 60*ms)
		}
	})
}

func TestProbeIsNotHeldBackFromASilentHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.host.Play(stub.After(300*ms, ok))
		stub.Together(20, func(int) stub.Result { return r.get("/items") })
		for range 8 { // which make the host silent from 1.2 s
			r.begin(stub.After(5*s, ok))
		}
		r.play("ffff.f")
		time.Sleep(150 * ms)
		r.play("f")
		time.Sleep(50 * ms)
		r.get("/items?page=2") // after which other calls are held for 100 ms
		time.Sleep(50 * ms)
		assert.Equal(t, stub.Result{Status: 503}, statusOf(r.get("/items")))
		time.Sleep(time.Minute)
	})
}

func TestCallWithNoTimeLeftForAnAnswerIsNoProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.host.Play(stub.After(400*ms, ok))
		time.AfterFunc(2*s, func() { r.host.Play(stub.After(20*ms, unavailable)) })
		r.loop(time.Minute, 1200*ms)
		for _, seen := range r.host.Seen() {
			deadline, _ := seen.Context().Deadline()
			require.GreaterOrEqual(t, deadline.Sub(seen.At), 400*ms)
		}
	})
}

func TestLoopThatItsDeadlinesSlowIsProbedOftenAndLetsNoBurstThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig()
		r.host.Play(stub.After(20*ms, ok))
		time.AfterFunc(200*ms, func() { r.host.Play(stub.Hang()) })
		time.AfterFunc(10*s, func() {
			for range 20 {
				time.Sleep(100 * ms)
				assert.Less(t, r.cooldown(), 350*ms)
			}
			stub.Together(100, func(i int) stub.Result {
				time.Sleep(time.Duration(i) * time.Microsecond)
				return stub.GetWithin(400*ms, r, stub.URL+"/1")
			})
		})
		r.loop(13*s, 400*ms)
		assert.LessOrEqual(t, r.host.Peak(), 16+3, "twice the workers, and the probes of one deadline")
	})
}

func TestCallThatIsAlreadyCanceledGetsItsOwnErrorAndNoRefusal(t *testing.T) {
	onEachKind(t, func(t *testing.T, r rig) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		assert.Equal(t, stub.Result{Err: context.Canceled}, stub.Get(ctx, r, stub.URL))
	})
}
