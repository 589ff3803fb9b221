//go:build unix

// Package soak_test looks for what only a long run shows: leaks, growth and rare
// lost or doubled writes. By default it is a smoke test; `make soak` runs it in full.
package soak_test

import (
	"flag"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
)

var size = flag.Int("size", 2000, "calls in the larger of the two runs")

const (
	fullSize  = 1_000_000 // enough to fill every table, and to judge time by
	callers   = 64
	maxHeap   = 128 // MiB
	heapSlack = 16
)

// workload sets up a run of n calls. What it starts must end with t.
type workload func(t *testing.T, n int) (call func(i int))

func soak(t *testing.T, w workload) {
	n := short.Or(*size, *size/3)
	tenth, full := measure(t, "tenth", n/10, w), measure(t, "full", n, w)
	if t.Failed() || n < fullSize {
		return
	}
	growth := full.cpu.Seconds() / tenth.cpu.Seconds()
	t.Logf("ten times the work took %.1f times the processor time", growth)
	assert.Less(t, growth, 15.0, "time grows no faster than the work, within noise")
	assert.LessOrEqual(t, slices.Max(full.heap[7:]), slices.Max(full.heap[:7])*11/10, "the heap levels off")
}

type figures struct {
	cpu  time.Duration
	heap []int // MiB live after each tenth of the run
}

func measure(t *testing.T, name string, n int, w workload) (f figures) {
	files, goroutines, heap := openFiles(t), runtime.NumGoroutine(), liveHeap()+heapSlack
	t.Run(name, func(t *testing.T) {
		call := w(t, n)
		var wall time.Duration
		for part := range 10 {
			began, used := time.Now(), cpuTime(t)
			spread(part*n/10, (part+1)*n/10, call)
			wall, f.cpu = wall+time.Since(began), f.cpu+cpuTime(t)-used
			f.heap = append(f.heap, liveHeap())
		}
		t.Logf("%d calls in %v, with %v of processor time; live heap in MiB: %v",
			n, wall.Round(time.Millisecond), f.cpu.Round(time.Millisecond), f.heap)
		assert.Less(t, slices.Max(f.heap), maxHeap)
	})

	// A timer can keep the finished client alive for a while, and it must not count against the next.
	// A timer also runs on a goroutine for a moment, so the count that ends the wait is the one that stands.
	ended, running := time.Now(), 0
	for ; time.Since(ended) < time.Minute; time.Sleep(50 * time.Millisecond) {
		if running = runtime.NumGoroutine(); running <= goroutines && openFiles(t) <= files && liveHeap() <= heap {
			break
		}
	}
	t.Logf("let go after %v", time.Since(ended).Round(time.Millisecond))
	assert.LessOrEqual(t, liveHeap(), heap, "MiB live once the client is gone")
	t.Logf("goroutines %d before and %d after; open files %d before and %d after", goroutines, running, files, openFiles(t))
	assert.LessOrEqual(t, running, goroutines, "goroutines")
	assert.LessOrEqual(t, openFiles(t), files, "open files")
	return f
}

// spread shares the calls from first up to end among the callers.
func spread(first, end int, call func(i int)) {
	var wg sync.WaitGroup
	var taken atomic.Int64
	next := func() int { return first + int(taken.Add(1)) - 1 }
	for range callers {
		wg.Go(func() {
			for i := next(); i < end; i = next() {
				call(i)
			}
		})
	}
	wg.Wait()
}

func liveHeap() int {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc >> 20)
}

func openFiles(t *testing.T) int {
	files, err := os.ReadDir("/dev/fd")
	require.NoError(t, err)
	return len(files)
}

// cpuTime is steadier than the clock on a machine that has other work.
func cpuTime(t *testing.T) time.Duration {
	var usage syscall.Rusage
	require.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
