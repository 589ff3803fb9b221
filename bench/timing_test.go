package bench

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"time"
)

// roundTime is long enough to take in several garbage collections, and short
// enough that a noisy neighbour spoils only some of the rounds.
const roundTime = 20 * time.Millisecond

// A timing holds what one call took, in nanoseconds, in each round.
type timing struct {
	rounds []float64
	allocs float64
}

// interleave times the runners by turns, shuffled so that none always inherits
// the garbage of the same neighbour.
func interleave(rounds int, runners ...runner) []timing {
	runtime.GC()
	timings, calls := make([]timing, len(runners)), make([]int, len(runners))
	for i, run := range runners {
		calls[i] = callsPerRound(run)
		before := memStats().Mallocs
		run(calls[i])
		timings[i].allocs = float64(memStats().Mallocs-before) / float64(calls[i])
	}
	for range rounds {
		for _, i := range rand.Perm(len(runners)) {
			timings[i].rounds = append(timings[i].rounds, float64(elapsed(runners[i], calls[i]))/float64(calls[i]))
		}
	}
	return timings
}

func callsPerRound(run runner) int {
	n := 1
	// The better of two tries, so that one hiccup does not make the rounds tiny.
	for min(elapsed(run, n), elapsed(run, n)) < roundTime*2/3 {
		n *= 2
	}
	return n
}

func elapsed(run runner, n int) time.Duration {
	start := time.Now()
	run(n)
	return time.Since(start)
}

func memStats() (stats runtime.MemStats) {
	runtime.ReadMemStats(&stats)
	return stats
}

func (a timing) median() float64 { return slices.Sorted(slices.Values(a.rounds))[len(a.rounds)/2] }

func (a timing) wholeAllocs() int { return int(math.Round(a.allocs)) }

// above returns the overhead of a over base, round by round.
func (a timing) above(base timing) timing {
	overhead := timing{allocs: a.allocs - base.allocs}
	for i := range a.rounds {
		overhead.rounds = append(overhead.rounds, a.rounds[i]-base.rounds[i])
	}
	return overhead
}

// over returns the median of the rounds' ratios of a to b.
func (a timing) over(b timing) float64 {
	var ratios timing
	for i := range a.rounds {
		ratios.rounds = append(ratios.rounds, a.rounds[i]/max(b.rounds[i], 1))
	}
	return ratios.median()
}

func (a timing) String() string {
	switch ns := a.median(); {
	case ns < 1e3:
		return fmt.Sprintf("%.0f ns", ns)
	case ns < 999.5e3:
		return fmt.Sprintf("%.3g µs", ns/1e3)
	default:
		return fmt.Sprintf("%.3g ms", ns/1e6)
	}
}
