package bulkhead_test

import (
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func adaptive(c *bulkhead.Config) { c.Adaptive = true }

// server has a number of workers, and queues requests for them.
type server struct {
	workers chan struct{}
	job     atomic.Int64
}

func newServer(workers int, job time.Duration) *server {
	srv := &server{workers: make(chan struct{}, workers)}
	srv.job.Store(int64(job))
	return srv
}

func (srv *server) RoundTrip(req *http.Request) (*http.Response, error) {
	srv.workers <- struct{}{}
	time.Sleep(time.Duration(srv.job.Load()))
	<-srv.workers
	return ok(req)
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

func TestAutomaticLimit(t *testing.T) {
	for name, tc := range map[string]struct {
		host http.RoundTripper
		peak int
	}{
		"grows to 1,024 while the host shows no strain": {stub.After(s, ok), 1024},
		"stays at 96 while the host fails":              {stub.After(s, stub.Status(503)), 96},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				host := stub.NewHost(tc.host.RoundTrip)
				rt := bulkhead.New(host)
				stub.Together(4000, func(int) stub.Result { return stub.Get(context.Background(), rt, stub.URL) })
				assert.Equal(t, tc.peak, host.Peak())
			})
		})
	}
}

func TestAutomaticLimitDoesNotGrowForAHostThatQueues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := newServer(20, 100*ms)
		rt := bulkhead.New(srv)
		offer(rt, 100, 2*s, s)
		assert.InDelta(t, 0.5, offer(rt, 400, 10*s, s), 0.05)
		assert.Equal(t, 96, rt.Stats().Slots)
	})
}

func TestAutomaticLimitGrowsWhenSomeAttemptsHangAndTheRestArePrompt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent atomic.Int64
		rt := bulkhead.New(stub.Func(func(req *http.Request) (*http.Response, error) {
			if sent.Add(1)%5 < 3 {
				return stub.Hang()(req)
			}
			return stub.After(20*ms, ok)(req)
		}))
		assert.InDelta(t, 0.4, offer(rt, 200, 20*s, 2*s), 0.01)
		assert.Greater(t, rt.Stats().Slots, 240, "room for the 240 that hang at any time")
	})
}

func TestLimitFollowsAHostThatIsSlowerForGood(t *testing.T) {
	for name, edit := range map[string]func(*bulkhead.Config){"automatic": nil, "adaptive": adaptive} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				srv := newServer(10_000, 200*ms)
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
			stub.Together(600, func(i int) stub.Result {
				time.Sleep(time.Duration(i) * time.Microsecond)
				return stub.GetWithin(30*s, rt, stub.URL)
			})
			assert.Equal(t, 650, host.Count())
		})
	}
}

func TestAdaptiveLimitFindsTheHostsCapacityAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		srv := newServer(20, 20*ms)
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
		assert.Equal(t, 96, rt.Stats().Slots)
	})
}

func TestAdaptiveLimitKeepsItsOwnQueueShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := bulkhead.New(newServer(20, 100*ms), adaptive)
		offer(rt, 100, s, s)
		time.AfterFunc(8*s, func() { assert.Less(t, rt.Stats().Queued, 60, "the calls of 150 ms") })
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
	for _, slowShare := range []float64{0.1, 0.5, 0.9} {
		synctest.Test(t, func(t *testing.T) {
			var mu sync.Mutex
			dice := rand.New(rand.NewPCG(1, 2))
			rt := bulkhead.New(stub.Func(func(req *http.Request) (*http.Response, error) {
				mu.Lock()
				latency := 5 * ms
				if dice.Float64() < slowShare {
					latency = 2 * s
				}
				mu.Unlock()
				return stub.After(latency, ok)(req)
			}), adaptive)
			assert.InDelta(t, 1, offer(rt, 200, 20*s, 10*s), 0.001, "%v slow", slowShare)
		})
	}
}
