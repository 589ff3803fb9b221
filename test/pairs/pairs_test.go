// Package pairs_test switches features on two at a time, and checks that each still keeps
// what it promises alone. To cover a new feature, add a row to the table in features_test.go.
//
// The seeds are fixed, although the client's jitter is not. To search further, run:
//
//	go test ./test/pairs -seeds=200 -seeds.first=1000
package pairs_test

import (
	"flag"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
)

var (
	seeds     = flag.Uint64("seeds", 6, "how many scenes to draw for each pair, unless -short makes that 2")
	firstSeed = flag.Uint64("seeds.first", 0, "the seed of the first scene")
)

func TestEachPairKeepsThePromisesOfBothFeatures(t *testing.T) {
	for i, a := range features {
		for _, b := range features[i+1:] {
			t.Run(a.name+"+"+b.name, func(t *testing.T) {
				for seed := *firstSeed; seed < *firstSeed+short.Or(*seeds, 2); seed++ {
					t.Run(fmt.Sprint(seed), func(t *testing.T) {
						synctest.Test(t, func(t *testing.T) { checkPair(t, seed, a, b) })
					})
				}
			})
		}
	}
}

func checkPair(t *testing.T, seed uint64, a, b feature) {
	r := &run{scene: drawScene(seed, a.name+b.name), pair: []feature{a, b}}
	t.Logf("%+v", r.settings)
	r.play(t)
	a.check(t, r)
	b.check(t, r)
	checkAnswers(t, r)
	checkRepeats(t, r)
	checkWaits(t, r)
	checkNothingIsLeft(t, r)
}

// checkAnswers checks that each answer is the caller's own, and that a healthy host loses no call.
func checkAnswers(t *testing.T, r *run) {
	for _, c := range r.calls {
		if r.healthyUntil(c.ended) && !c.mayLeave() {
			require.True(t, c.answered(), "%v was lost before anything had failed", c)
		}
		if c.got.Status != http.StatusOK || c.got.Err != nil {
			continue
		}
		require.Equal(t, c.page, c.got.Content, "%v got another's answer", c)
		if mayShare := c.reads() && (r.has("coalescing") || c.stale()); !mayShare {
			require.Equal(t, fmt.Sprint(c.id), c.got.Resp.Header.Get(callHeader), "%v got the answer to another call", c)
		}
	}
	require.True(t, r.last().answered(), "%v was lost long after the fault", r.last())
}

// checkRepeats checks that no call is sent more often than is safe and allowed.
func checkRepeats(t *testing.T, r *run) {
	for _, c := range r.calls {
		if !c.reads() {
			require.LessOrEqual(t, count(c.requests, (*request).arrived), 1, "%v arrived twice", c)
		}
		if !r.has("patience") {
			require.LessOrEqual(t, len(c.requests), 3, "%v went past MaxAttempts", c)
		}
		if !r.has("hedging") {
			require.Zero(t, count(c.requests, (*request).isHedge), "%v had two requests in flight", c)
		}
	}
}

// checkWaits checks that until something fails, a call waits only while one of the features has a reason to hold it.
// It looks at the end of each eighth of the wait.
func checkWaits(t *testing.T, r *run) {
	const looks = 8
	for _, c := range r.calls {
		waited := c.waitEnded() - c.begins
		if waited < time.Millisecond {
			continue
		}
		for i := range looks {
			at := c.begins + waited*time.Duration(i+1)/looks - 10*time.Microsecond
			held := slices.ContainsFunc(r.pair, func(f feature) bool { return f.holds != nil && f.holds(r, c, at) })
			if !held && r.healthyUntil(at) {
				t.Fatalf("%v waited for %v, although what it needed was free at %v", c, waited, at)
			}
		}
	}
}

// checkNothingIsLeft checks slots, queues and bodies. The bubble itself fails if a goroutine is left.
func checkNothingIsLeft(t *testing.T, r *run) {
	for _, host := range r.client.Hosts() {
		require.Zero(t, host.InFlight+host.Queued, "calls left at the host")
		for _, route := range host.Routes {
			require.Zero(t, route.InFlight+route.Queued, "calls left on %s", route.Pattern)
		}
	}
	require.Zero(t, r.openBodies.Load(), "response bodies left open")
}

func count[T any](all []T, matches func(T) bool) (n int) {
	for _, one := range all {
		if matches(one) {
			n++
		}
	}
	return n
}
