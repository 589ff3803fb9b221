// Package latency keeps a host's recent latency.
package latency

import (
	"sync/atomic"
	"time"
)

// Average is a moving average in which each new sample weighs an eighth. The
// zero value is empty, and it is safe for concurrent use.
type Average struct{ nanos atomic.Int64 }

// Add takes in one sample. If another arrives at the same moment, one of the
// two is dropped, which an average can afford.
func (a *Average) Add(d time.Duration) {
	old, next := a.nanos.Load(), int64(d)
	if old != 0 {
		next = old + (next-old)/8
	}
	a.nanos.CompareAndSwap(old, max(next, 1))
}

// Get returns the average, or 0 before the first sample.
func (a *Average) Get() time.Duration { return time.Duration(a.nanos.Load()) }
