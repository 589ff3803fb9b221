package bulkhead_test

import (
	"context"
	"io"
	"net/http"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

// at makes n calls, one after another, each with a second to run and at the given concurrency.
func (r rig) at(concurrency, n int, reply stub.Func) {
	defer r.begin(concurrency-1, stub.Hang())()
	for range n {
		r.within(s, reply)
	}
}

func taking(d time.Duration) stub.Func { return stub.After(d, ok) }

// congested returns an idle rig whose host took 650 ms at a concurrency of 10, and timed out at 12.
func congested(t *testing.T, edits ...func(*bulkhead.Config)) rig {
	r := newRig(t, edits...)
	r.at(10, 4, taking(650*ms))
	r.at(12, 12, stub.Hang())
	require.Equal(t, 10, r.Stats().Slots)
	return r
}

func TestWhatProvesThatAHostIsQueueing(t *testing.T) {
	timeout, reset := stub.After(990*ms, stub.Fail(context.DeadlineExceeded)), stub.After(990*ms, stub.Reset())
	for name, tc := range map[string]struct {
		answers  int
		took     time.Duration
		failures int
		failure  stub.Func
		want     int
	}{
		"missed deadlines":             {4, 650 * ms, 12, stub.Hang(), 10},
		"the transport's own timeouts": {4, 650 * ms, 12, timeout, 10},
		"not resets":                   {4, 650 * ms, 12, reset, ceiling},
		"not under 16 attempts":        {1, 650 * ms, 14, stub.Hang(), ceiling},
		"not under three in four":      {5, 650 * ms, 11, stub.Hang(), ceiling},
		"not beside quick answers":     {4, 550 * ms, 12, stub.Hang(), ceiling},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				r.at(10, tc.answers, taking(tc.took))
				r.at(12, tc.failures, tc.failure)
				assert.Equal(t, tc.want, r.Stats().Slots)
			})
		})
	}
}

func TestWhatProvesAnAdaptiveLimit(t *testing.T) {
	for name, tc := range map[string]struct {
		most, concurrency int
		took              time.Duration // and 100 ms at a quarter of the concurrency
		lowered           bool
	}{
		"over twice the latency":   {0, 16, 300 * ms, true},
		"under MaxConcurrent too":  {96, 16, 300 * ms, true},
		"not less":                 {0, 16, 190 * ms, false},
		"not at a low concurrency": {0, 4, 300 * ms, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, sized(tc.most, 10), adaptive)
				r.at(tc.concurrency/4, 16, taking(100*ms))
				for concurrency := tc.concurrency/4 + 1; concurrency < tc.concurrency; concurrency++ {
					r.at(concurrency, 1, taking(100*ms))
				}
				for i := 0; i < 32 && r.Stats().Slots >= 96; i++ {
					r.at(tc.concurrency, 1, taking(tc.took))
				}
				assert.Equal(t, tc.lowered, r.Stats().Slots < tc.concurrency)
			})
		})
	}
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, adaptive)
		r.at(3, 1, taking(650*ms))
		r.at(10, 3, taking(650*ms))
		r.at(12, 12, stub.Hang())
		assert.Equal(t, 10, r.Stats().Slots, "timeouts prove it as well")
	})
}

func TestRefusalNamesALimitThatTimeoutsProved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := congested(t, sized(0, 0))
		r.begin(10, stub.Hang())
		assert.Equal(t, transport.Rule{Name: transport.RuleQueueing, Count: 10}, ruleOf(t, r.within(s, ok)))
	})
}

func TestWhatMovesALimitThatTimeoutsProved(t *testing.T) {
	type step struct {
		concurrency, calls int
		reply              stub.Func
	}
	timeout := stub.After(ms, stub.Fail(context.DeadlineExceeded))
	drain, pass := step{1, 1, taking(550 * ms)}, step{1, 9, taking(550 * ms)} // the first answer, and the whole first trial
	for name, tc := range map[string]struct {
		edit  func(*bulkhead.Config)
		steps []step
		want  int
	}{
		"not timeouts behind the host's backlog":              {nil, []step{{1, 20, timeout}}, 10},
		"later timeouts, however quick":                       {nil, []step{pass, {1, 2, timeout}}, 9},
		"not slow 503s":                                       {nil, []step{drain, {1, 8, stub.After(900*ms, unavailable)}}, 10},
		"not quick 503s":                                      {nil, []step{drain, {10, 2, unavailable}}, 10},
		"quick answers at the limit":                          {nil, []step{pass, {10, 1, taking(250 * ms)}}, 11},
		"not quick answers with room":                         {nil, []step{drain, {9, 2, taking(ms)}}, 10},
		"it falls to half of its highest":                     {nil, []step{pass, {10, 1, taking(250 * ms)}, {1, 14, timeout}}, 6},
		"a halving that does not help stays, and is the last": {nil, []step{pass, {1, 64, taking(700 * ms)}}, 5},
		"so it does if calls have no time":                    {nil, []step{pass, {1, 64, taking(800 * ms)}}, 5},
		"it rises again from there":                           {nil, []step{pass, {1, 64, taking(700 * ms)}, {5, 3, taking(700 * ms)}}, 6},
		"it is not halved below one slot": {adaptive, []step{
			{1, 9, taking(700 * ms)}, {1, 17, taking(500 * ms)}, {1, 12, taking(350 * ms)}, {1, 10, taking(250 * ms)}, {1, 10, taking(170 * ms)},
		}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := congested(t, tc.edit)
				for _, step := range tc.steps {
					r.at(step.concurrency, step.calls, step.reply)
				}
				assert.Equal(t, tc.want, r.Stats().Slots)
			})
		})
	}
}

func TestTimeoutsOfAnImpatientCallerDoNotRaiseTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := congested(t)
		r.at(1, 9, taking(550*ms))
		r.at(1, 32, taking(700*ms)) // which is then the baseline
		r.begin(4, stub.Hang())
		r.within(500*ms, stub.Hang())
		assert.Equal(t, 5, r.Stats().Slots)
	})
}

func TestQuickAnswerToACallFromBeforeTheLimitDoesNotLiftIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.at(10, 4, taking(650*ms))
		r.begin(11, stub.Hang())
		time.AfterFunc(12*s-10*ms, func() { r.within(s, taking(20*ms)) })
		r.at(1, 12, stub.Hang())
		time.Sleep(s)
		assert.Equal(t, 10, r.Stats().Slots)
	})
}

func TestStalledLimitAdmitsTheNewestWaiterAfterTwiceTheLatency(t *testing.T) {
	for name, stall := range map[string]func(rig){
		"while a few results still come": func(r rig) {
			r.begin(9, stub.Hang())
			r.begin(10, stub.After(500*ms, unavailable))
		},
		"and not when a body's slot comes back": func(r rig) {
			go r.get(r.t.Context(), stub.URL, stub.Stream(func(ctx context.Context, _ io.Writer) { <-ctx.Done() }))
			time.Sleep(4900 * ms)
			r.begin(r.Stats().Slots, stub.Hang())
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := congested(t)
				stall(r)
				assert.InDelta(t, 1200*ms, r.within(time.Hour, ok).Took, float64(200*ms), "answers have taken 500 to 700 ms")
			})
		})
	}
}

func TestCallThatWaitedBeforeTheProofGetsPastAStallButNotPastMaxConcurrent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sized(12, 10), adaptive)
		r.at(3, 1, taking(650*ms))
		r.at(10, 3, taking(650*ms))
		r.begin(11, stub.Hang())
		time.AfterFunc(12*s-ms, func() { r.begin(3, stub.Hang()) })
		r.at(1, 12, stub.Hang())
		time.Sleep(time.Minute)
		assert.Equal(t, bulkhead.Stats{Slots: 10, InFlight: 12, Queued: 2}, r.Stats())
	})
}

func TestAdaptiveLimitThatDoesNotLowerTheLatencyIsGivenUpForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, adaptive)
		r.at(3, 1, taking(650*ms))
		r.at(10, 3, taking(650*ms))
		r.at(12, 12, stub.Hang())
		r.at(1, 8, taking(750*ms))
		assert.Equal(t, 10, r.Stats().Slots, "while the trial lasts")
		r.at(1, 1, taking(750*ms))
		assert.Equal(t, ceiling, r.Stats().Slots)

		for _, want := range []int{ceiling, 10} { // each round takes 15 s
			r.at(10, 4, taking(650*ms))
			r.at(12, 12, stub.Hang())
			assert.Equal(t, want, r.Stats().Slots)
			time.Sleep(s)
		}
	})
}

func TestReloadThatTurnsOnAdaptiveStartsAfresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := resilienthttp.New(newServer(t, 20, 100*ms), resilienthttp.WithDefault(func(p *resilienthttp.Policy) { p.Breaker.Disabled = true }))
		offer(rt, 100, 2*s, s)
		offer(rt, 400, 8*s, s)
		require.Less(t, rt.Hosts()[0].Slots, 200)
		require.NoError(t, rt.Reload(resilienthttp.WithDefault(func(p *resilienthttp.Policy) { adaptive(&p.Bulkhead) })))
		rush(rt, 1, time.Minute)
		assert.Equal(t, ceiling, rt.Hosts()[0].Slots)
	})
}

func TestCanceledCallsProveNoLimitWhateverTheirError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.at(10, 4, taking(650*ms))
		r.begin(11, stub.Hang())
		for range 12 {
			cancel := r.begin(1, func(req *http.Request) (*http.Response, error) {
				<-req.Context().Done()
				return nil, os.ErrDeadlineExceeded // as from a transport that cancels by a socket's deadline
			})
			time.Sleep(s)
			cancel()
		}
		assert.Equal(t, ceiling, r.Stats().Slots)
	})
}
