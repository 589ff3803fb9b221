package dropin_test

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// A client of a cluster, such as gorqlite, tries each peer in order on every call.
func TestCallerThatHasAnotherPeerKeepsItsPace(t *testing.T) {
	short.Skip(t, "makes 75,000 calls")
	for _, method := range []string{http.MethodPost, http.MethodGet} {
		plain, ours := sideBySide(t, nil, func(t *testing.T, over wrapper) int64 {
			peers := map[string]stub.Func{"a.test": stub.After(time.Millisecond, refusedDial), "b.test": stub.After(24*time.Millisecond, stub.Status(200))}
			rt := over(stub.Func(func(req *http.Request) (*http.Response, error) { return peers[req.URL.Host](req) }))
			var answered atomic.Int64
			start := time.Now()
			stub.Together(4, func(int) stub.Result {
				for time.Since(start) < time.Minute {
					if call(t, rt, method, "http://a.test/db/query", "").Err != nil && call(t, rt, method, "http://b.test/db/query", "").Err == nil {
						answered.Add(1)
					}
				}
				return stub.Result{}
			})
			return answered.Load()
		})
		assert.InEpsilon(t, plain, ours, 0.05, method)
	}
}

// pagesLost runs a server whose pages each call an optional dependency, and then take 50 ms. Page i
// arrives at the time that arrives gives. It is lost if no worker is free within a second.
func pagesLost(dependency http.RoundTripper, workers, pages int, arrives func(i int) time.Duration) int {
	busy := make(chan struct{}, workers)
	return unanswered(stub.Together(pages, func(i int) stub.Result {
		time.Sleep(arrives(i))
		select {
		case busy <- struct{}{}:
			defer func() { <-busy }()
		case <-time.After(time.Second):
			return stub.Result{}
		}
		stub.Get(context.Background(), dependency, fmt.Sprint("https://ads.test/for/", i))
		time.Sleep(50 * time.Millisecond)
		return stub.Result{Status: 200}
	}))
}

func TestServerThatStartsWithADependencyDownLosesNoPage(t *testing.T) {
	faults := map[string]stub.Func{"a refused dial": refusedDial, "a 503": stub.Status(503), "a 500": stub.Status(500)}
	for name, fault := range short.Rows(faults, "a 503") {
		t.Run(name, func(t *testing.T) {
			bothGet(t, 0, func(_ *testing.T, over wrapper) int {
				// The traffic rises steadily to 400 pages a second, in 20 s.
				rising := func(i int) time.Duration { return time.Duration(math.Sqrt(float64(i)/10) * float64(time.Second)) }
				return pagesLost(over(stub.After(2*time.Millisecond, fault)), 200, 4000, rising)
			})
		})
	}
}

func TestDependencyThatMostlyFailsLeavesAServerItsWorkers(t *testing.T) {
	short.Skip(t, "serves 16,000 pages")
	for _, status := range []int{500, 503} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			bothGet(t, 0, func(_ *testing.T, over wrapper) int {
				fault := stub.After(2*time.Millisecond, stub.Status(status))
				return pagesLost(over(inTurn(fault, fault, fault, quick)), 32, 4000, func(i int) time.Duration { return time.Duration(i) * time.Second / 200 })
			})
		})
	}
}

// Fixed answers only reads, so the refusal of a write must take its time.
func TestWorkersLoseNoMoreWritesForAFallbackOfReads(t *testing.T) {
	const takes = 100 * time.Millisecond
	fixed := func(p *policy) { p.Fallback.Respond = fallback.Fixed("text/plain", "") }
	plain, ours := sideBySide(t, fixed, func(t *testing.T, over wrapper) int {
		rt := over(during(time.Second, 11*time.Second, stub.After(takes, stub.Status(503)), stub.After(takes, stub.Status(200))))
		return unanswered(batch(4000, 16, func(int) stub.Result { return call(t, rt, http.MethodPost, stub.URL, "item") }))
	})
	assert.InEpsilon(t, plain, ours, 0.1)
}
