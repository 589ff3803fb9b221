package bulkhead_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// ceiling is the automatic limit while no loss has lowered it.
const ceiling = 10_000

func adaptive(c *bulkhead.Config) { c.Adaptive = true }

// server has a number of workers, and queues requests for them.
type server struct {
	workers chan struct{}
	job     atomic.Int64
}

func newServer(t *testing.T, workers int, job time.Duration) *server {
	t.Cleanup(func() { time.Sleep(time.Hour) }) // to work off its queue
	srv := &server{workers: make(chan struct{}, workers)}
	srv.job.Store(int64(job))
	return srv
}

func (srv *server) RoundTrip(req *http.Request) (*http.Response, error) {
	done := make(chan struct{})
	go func() { // which goes on for a caller that has left
		srv.workers <- struct{}{}
		time.Sleep(time.Duration(srv.job.Load()))
		<-srv.workers
		close(done)
	}()
	select {
	case <-done:
		return ok(req)
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
}

// offer makes perSecond calls a second for span, and returns the share answered.
func offer(rt http.RoundTripper, perSecond int, span, deadline time.Duration) float64 {
	var answered, made atomic.Int64
	var calls sync.WaitGroup
	for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(s / time.Duration(perSecond)) {
		made.Add(1)
		calls.Go(func() {
			if stub.GetWithin(deadline, rt, stub.URL).Status == 200 {
				answered.Add(1)
			}
		})
	}
	calls.Wait()
	return float64(answered.Load()) / float64(made.Load())
}

// rush makes n calls at once, and returns how many were answered.
func rush(rt http.RoundTripper, n int, deadline time.Duration) (answered int) {
	for _, got := range stub.Together(n, func(int) stub.Result { return stub.GetWithin(deadline, rt, stub.URL) }) {
		if got.Status == 200 {
			answered++
		}
	}
	return answered
}

func TestNoCallWaitsBelowTheCeiling(t *testing.T) {
	short.Skip(t, "makes thousands of calls")
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		assert.Equal(t, 4000, rush(bulkhead.New(stub.After(s, ok)), 4000, time.Minute))
		assert.Equal(t, s, time.Since(start), "no call waits")
	})
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.After(s, ok))
		assert.Equal(t, 10_100, rush(bulkhead.New(host), 10_100, time.Minute))
		assert.Equal(t, 10_000, host.Peak())
	})
}

// overloaded returns a bulkhead whose limit timeouts have proved, for a host that can answer 200 calls a second.
func overloaded(t *testing.T, host http.RoundTripper) *bulkhead.Transport {
	rt := bulkhead.New(host)
	offer(rt, 100, 2*s, s)
	offer(rt, 400, 8*s, s)
	require.Less(t, rt.Stats().Slots, 200)
	return rt
}

// With http.Client.Timeout or a deadline that has a cause, net/http's error is no timeout.
func TestMissedDeadlinesProveALimitWhateverTheirError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := newServer(t, 20, 100*ms)
		overloaded(t, stub.Func(func(req *http.Request) (*http.Response, error) {
			if resp, err := srv.RoundTrip(req); err == nil {
				return resp, nil
			}
			return nil, errors.New("net/http: request canceled")
		}))
	})
}

func TestOverloadedHostDoesUsefulWork(t *testing.T) {
	short.Skip(t, "makes thousands of calls")
	synctest.Test(t, func(t *testing.T) {
		srv := newServer(t, 20, 100*ms)
		rt := overloaded(t, srv)
		assert.InDelta(t, 0.53, offer(rt, 400, 10*s, s), 0.04)

		srv.job.Store(int64(20 * ms))
		assert.InDelta(t, 1, offer(rt, 800, 5*s, s), 0.001, "once it has room again")
	})
}

func TestProvenLimitIsLiftedOnceAnswersAreQuickAgain(t *testing.T) {
	short.Skip(t, "makes thousands of calls")
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(newServer(t, 20, 100*ms).RoundTrip)
		rt := overloaded(t, host)
		host.Play(stub.After(200*ms, ok))
		time.AfterFunc(500*ms, func() { assert.Zero(t, rt.Stats().Queued, "after two rounds of answers") })
		assert.Equal(t, 3000, rush(rt, 3000, s))
	})
}

// lowestLimit returns the least that the limit of rt is while run runs.
func lowestLimit(rt *bulkhead.Transport, run func()) int {
	lowest, done := math.MaxInt, make(chan struct{})
	go func() { run(); close(done) }()
	for {
		select {
		case <-done:
			return lowest
		case <-time.After(5 * ms):
			lowest = min(lowest, rt.Stats().Slots)
		}
	}
}

// drawn returns a host that picks each reply by a seeded number from 0 to 1.
func drawn(reply func(float64) stub.Func) stub.Func {
	var mu sync.Mutex
	dice := rand.New(rand.NewPCG(1, 2))
	return func(req *http.Request) (*http.Response, error) {
		mu.Lock()
		luck := dice.Float64()
		mu.Unlock()
		return reply(luck)(req)
	}
}

func TestHostThatSlowsInOneStepProvesNoLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.After(100*ms, ok))
		rt := bulkhead.New(host)
		time.AfterFunc(2*s, func() {
			host.Play(drawn(func(luck float64) stub.Func { return stub.After(900*ms+time.Duration(luck*float64(s)), ok) }))
		})
		assert.Equal(t, ceiling, lowestLimit(rt, func() { offer(rt, 100, 10*s, s) }))
	})
}

func TestBurstsAtAHostThatHasSlowedProveNoLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.After(100*ms, ok))
		rt := bulkhead.New(host)
		assert.Equal(t, ceiling, lowestLimit(rt, func() {
			for burst := range 8 {
				if burst == 2 {
					host.Play(drawn(func(luck float64) stub.Func { return stub.After(900*ms+time.Duration(luck*float64(s)), ok) }))
				}
				rush(rt, 40, s)
			}
		}))
	})
}

func TestAdaptiveLimitRisesAgainWhenSomeAnswersAreQuick(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(newServer(t, 20, 100*ms).RoundTrip)
		rt := bulkhead.New(host, adaptive)
		offer(rt, 100, s, s)
		offer(rt, 400, 5*s, s)
		host.Play(drawn(func(luck float64) stub.Func {
			return stub.After(map[bool]time.Duration{true: 5 * ms, false: 2 * s}[luck < 0.1], ok)
		}))
		offer(rt, 200, 5*s, 10*s)
		assert.InDelta(t, 1, offer(rt, 200, 10*s, 10*s), 0.001)
	})
}

func TestProvenLimitLapsesWhenNobodyNeedsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(newServer(t, 20, 100*ms).RoundTrip)
		rt := overloaded(t, host)
		time.Sleep(2 * time.Minute)
		host.Play(stub.After(900*ms, ok))
		assert.Equal(t, 1000, rush(rt, 1000, s))
	})
}

func TestCallsThatWaitForTheirOwnCallsDoNotDeadlockOnAProvenLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(newServer(t, 20, 100*ms).RoundTrip)
		rt := overloaded(t, host)
		host.Play(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/items" { // the host answers only once it has been called again
				time.Sleep(10 * ms)
				if got := stub.Get(req.Context(), rt, "https://api.test/inner"); got.Err != nil {
					return nil, got.Err
				}
			}
			return stub.After(10*ms, ok)(req)
		})
		assert.Equal(t, 500, rush(rt, 500, 10*s))
	})
}

// shedder answers 503 to whatever is beyond its room.
func shedder(room *atomic.Int64, takes time.Duration) stub.Func {
	var busy atomic.Int64
	return func(req *http.Request) (*http.Response, error) {
		defer busy.Add(-1)
		if busy.Add(1) > room.Load() {
			return stub.Status(503)(req)
		}
		return stub.After(takes, ok)(req)
	}
}

func TestCallsWaitForRoomAtAHostThatSheds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var room atomic.Int64
		room.Store(20)
		rt := bulkhead.New(shedder(&room, 100*ms))
		assert.Greater(t, offer(rt, 500, 2*s, 10*s), 0.95, "a plain client gets 0.4")

		room.Store(1000)
		offer(rt, 500, 10*s, s)
		assert.InDelta(t, 1, offer(rt, 500, 2*s, 200*ms), 0.001, "once it has room again")
	})
}

func TestLimitOfASlowHostRisesSoonAfterThe503sEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var room atomic.Int64
		room.Store(1000)
		rt := bulkhead.New(shedder(&room, 20*s))
		time.AfterFunc(30*s-50*ms, func() { room.Store(150) })
		time.AfterFunc(31*s+150*ms, func() { // at 200 in flight, a few 503s in a row look like a limit
			room.Store(1000)
			assert.InDelta(t, 195, rt.Stats().Slots, 10)
			rush(rt, 100, time.Minute)
		})
		time.AfterFunc(40*s, func() { assert.Zero(t, rt.Stats().Queued) })
		offer(rt, 10, time.Minute, time.Minute)
	})
}

func TestRandom503sProveNoLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := bulkhead.New(drawn(func(luck float64) stub.Func {
			return map[bool]stub.Func{true: stub.Status(503), false: stub.After(time.Duration(luck*float64(100*ms)), ok)}[luck < 0.2]
		}))
		assert.Equal(t, ceiling, lowestLimit(rt, func() {
			for range 20 {
				stub.Paced(30, time.Microsecond, func(int) stub.Result {
					return stub.Get(t.Context(), rt, stub.URL)
				})
			}
		}))
	})
}

func TestLimitThatDoesNotStopThe503sIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent atomic.Int64
		rt := bulkhead.New(stub.Func(func(req *http.Request) (*http.Response, error) {
			if sent.Add(1)%2 == 0 { // so regular that it looks like shedding
				return stub.Status(503)(req)
			}
			return stub.After(100*ms, ok)(req)
		}))
		offer(rt, 200, 5*s, s)
		assert.InDelta(t, 0.5, offer(rt, 2000, 2*s, s), 0.001)
	})
}

func TestSomeAttemptsThatHangAmongPromptOnesProveNoLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent atomic.Int64
		rt := bulkhead.New(stub.Func(func(req *http.Request) (*http.Response, error) {
			if sent.Add(1)%5 < 3 {
				return stub.Hang()(req)
			}
			return stub.After(20*ms, ok)(req)
		}))
		assert.InDelta(t, 0.4, offer(rt, 200, 20*s, 2*s), 0.01)
		assert.Equal(t, ceiling, rt.Stats().Slots)
	})
}

func TestLimitFollowsAHostThatIsSlowerForGood(t *testing.T) {
	short.Skip(t, "makes thousands of calls")
	for name, edit := range map[string]func(*bulkhead.Config){"automatic": nil, "adaptive": adaptive} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				srv := newServer(t, 10_000, 200*ms)
				rt := bulkhead.New(srv, edit)
				time.AfterFunc(3*s, func() { srv.job.Store(int64(600 * ms)) }) // with over 48 in flight throughout
				assert.InDelta(t, 1, offer(rt, 300, 20*s, 5*s), 0.001)
			})
		})
	}
}

func TestBurstToAHostThatHasSlowedIsNotThrottled(t *testing.T) {
	for _, edit := range []func(*bulkhead.Config){nil, adaptive} {
		synctest.Test(t, func(t *testing.T) {
			host := stub.NewHost(stub.After(10*ms, ok))
			rt := bulkhead.New(host, edit)
			offer(rt, 50, s, s)

			// The burst's first calls, which were sent into no crowd, come back last.
			host.Play(append(slices.Repeat([]stub.Func{stub.After(2100*ms, ok)}, 48), stub.After(2*s, ok))...)
			time.AfterFunc(2200*ms, func() { assert.GreaterOrEqual(t, rt.Stats().Slots, 48) })
			stub.Paced(600, time.Microsecond, func(int) stub.Result {
				return stub.GetWithin(30*s, rt, stub.URL)
			})
			assert.Equal(t, 650, host.Count())
		})
	}
}

func TestAdaptiveLimitFindsTheHostsCapacityAndRecovers(t *testing.T) {
	short.Skip(t, "makes thousands of calls")
	synctest.Test(t, func(t *testing.T) {
		srv := newServer(t, 20, 20*ms)
		rt := bulkhead.New(srv, adaptive)
		offer(rt, 400, s, s)

		for _, job := range []time.Duration{100 * ms, 200 * ms} {
			srv.job.Store(int64(job))
			offer(rt, 400, 8*s, s)
			capacity := 20 / job.Seconds()
			assert.Greater(t, 400*offer(rt, 400, 5*s, s), 0.95*capacity)
			assert.InDelta(t, 25, rt.Stats().Slots, 7)
		}

		srv.job.Store(int64(20 * ms))
		assert.InDelta(t, 1, offer(rt, 400, 3*s, s), 0.001)
	})
}

func TestAdaptiveLimitKeepsItsOwnQueueShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := bulkhead.New(newServer(t, 20, 100*ms), adaptive)
		offer(rt, 100, s, s)
		time.AfterFunc(8*s, func() { assert.Less(t, rt.Stats().Queued, 120, "the calls of 300 ms, of the 5 s that they could wait") })
		offer(rt, 400, 9*s, 5*s)
	})
}

func TestAdaptiveLimitStaysUnderMaxConcurrent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.After(100*ms, ok))
		offer(bulkhead.New(host, sized(10, 1000), adaptive), 400, 2*s, s)
		assert.Equal(t, 10, host.Peak())
	})
}

func TestAdaptiveLimitSparesAHostWithFastAndSlowEndpoints(t *testing.T) {
	short.Skip(t, "makes thousands of calls")
	for _, slowShare := range []float64{0.1, 0.5, 0.9} {
		synctest.Test(t, func(t *testing.T) {
			rt := bulkhead.New(drawn(func(luck float64) stub.Func {
				return stub.After(map[bool]time.Duration{true: 2 * s, false: 5 * ms}[luck < slowShare], ok)
			}), adaptive)
			assert.InDelta(t, 1, offer(rt, 200, 20*s, 10*s), 0.001, "%v slow", slowShare)
		})
	}
}
