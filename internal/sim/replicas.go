package sim

import (
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// A ReplicaCase is a fault among replicas that answer in 10 to 20 ms. The benchmarks
// play it on loopback, and the tests in virtual time.
type ReplicaCase struct {
	Name   string
	Method string
	// Strike returns what the i-th replica does, once the fault has begun, with a request that would take usual.
	Strike func(i int, usual time.Duration) (takes time.Duration, status int)
	// Down, if set, says whether the i-th of n replicas refuses connections once the
	// given share of the fault's time has passed.
	Down func(i, n int, share float64) bool
	// PassesChecks says that health checks do not see the fault.
	PassesChecks bool

	Answered float64 // the least percent of calls that must be
	// AnsweredIfCut, if set, replaces Answered for a client that cuts each attempt after [ReadTimeout].
	AnsweredIfCut float64
	Quick         bool // the 99th percentile has a target too
}

// ReadTimeout is how long the proxies in the benchmarks wait for a replica.
const ReadTimeout = 300 * ms

// ReplicaCases returns every case. A fault in one replica strikes the first.
func ReplicaCases() []ReplicaCase {
	well := func(_ int, usual time.Duration) (time.Duration, int) { return usual, http.StatusOK }
	one := func(slowdown float64, status int) func(int, time.Duration) (time.Duration, int) {
		return func(i int, usual time.Duration) (time.Duration, int) {
			if i > 0 {
				return well(i, usual)
			}
			return scale(usual, slowdown), status
		}
	}
	hangs, fails := one(10_000, http.StatusOK), one(0, http.StatusServiceUnavailable)
	return []ReplicaCase{
		{Name: "One is ten times slower", Strike: one(10, http.StatusOK), Answered: 100, Quick: true},
		{Name: "One answers 503", Strike: fails, Answered: 100, Quick: true},
		{Name: "One hangs", Strike: hangs, Answered: 99.7, AnsweredIfCut: 100, Quick: true},
		{Name: "One hangs but passes health checks", Strike: hangs, PassesChecks: true, Answered: 99.7, AnsweredIfCut: 100, Quick: true},
		{Name: "One refuses", Strike: well, Down: func(i, _ int, _ float64) bool { return i == 0 }, Answered: 100, Quick: true},
		{Name: "A rolling restart", Strike: well, Answered: 100, Quick: true, Down: func(i, n int, share float64) bool {
			turn := share*float64(n) - float64(i)
			return turn >= 0 && turn < 0.5
		}},
		{Name: "All are well, and 5% of calls take 500 ms", PassesChecks: true, Answered: 100, Strike: func(i int, usual time.Duration) (time.Duration, int) {
			if rand.N(20) == 0 {
				usual = 500 * ms
			}
			return well(i, usual)
		}},
		{Name: "All are ten times slower", Answered: 100, Strike: func(i int, usual time.Duration) (time.Duration, int) { return well(i, 10*usual) }},
		{Name: "Keyless POSTs; one answers 503", Method: http.MethodPost, Strike: fails, Answered: 99.7},
		{Name: "Keyless POSTs; one hangs", Method: http.MethodPost, Strike: hangs, Answered: 99.7},
	}
}

// A ReplicaRun is the load under which a case is played. The fault begins after a fifth of it.
type ReplicaRun struct {
	Replicas, PerSecond int
	Length              time.Duration
}

// FaultShare returns how much of the fault's time has passed, which is negative before it begins.
func (r ReplicaRun) FaultShare(elapsed time.Duration) float64 {
	return (5*float64(elapsed)/float64(r.Length) - 1) / 4
}

// Answer returns what the i-th replica does with a request, at the given FaultShare.
func (c ReplicaCase) Answer(i int, share float64) (takes time.Duration, status int) {
	if takes = 10*ms + rand.N(10*ms); share < 0 {
		return takes, http.StatusOK
	}
	return c.Strike(i, takes)
}

// Drive makes the run's calls at an even pace, each with a deadline of 2 s. It returns
// the percent that were answered, and the 99th percentile of the time that all took.
func (r ReplicaRun) Drive(rt http.RoundTripper, method, url string) (answered float64, p99 time.Duration) {
	results := make(chan stub.Result)
	start, n := time.Now(), int(r.Length.Seconds()*float64(r.PerSecond))
	for i := range n {
		time.Sleep(time.Until(start.Add(time.Duration(i) * second / time.Duration(r.PerSecond))))
		go func() {
			ctx, cancel := context.WithTimeout(context.Background(), 2*second)
			defer cancel()
			results <- stub.Do(rt, stub.Request(ctx, method, url, strings.ToLower(method))) // a GET has no method, and so no body
		}()
	}
	var took []time.Duration
	for range n {
		got := <-results
		if took = append(took, got.Took); got.Err == nil && got.Status == http.StatusOK {
			answered++
		}
	}
	slices.Sort(took)
	return 100 * answered / float64(n), took[(n-1)*99/100]
}
