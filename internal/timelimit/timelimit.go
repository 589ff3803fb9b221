// Package timelimit holds the rules for the time limit of a call that has no deadline.
package timelimit

import (
	"time"

	"github.com/resilienthttp/resilienthttp/internal/evidence"
)

const (
	// Short is the limit of a read, which evidence can raise as far as Long.
	Short = 30 * time.Second
	// Long is the limit of a write or a long poll.
	Long = 15 * time.Minute

	// margin is how many times its kind's slowest answer a request may take. A host
	// that is overloaded but working can be twenty times slower than usual.
	margin = 30
	// longest keeps sums of durations from overflowing.
	longest = 365 * 24 * time.Hour
)

// Least returns the least limit that leaves room for what the user has allowed: an
// attempt of the given length and its retry, or the given wait and a read after it.
func Least(attempt, wait time.Duration) time.Duration {
	return max(2*min(attempt, longest), min(wait, longest)+Short)
}

// Read returns the limit of a read. A kind that was cut at 30 s while the host was
// otherwise well gets 2 minutes the next time.
func Read(l evidence.Latency) time.Duration {
	return min(max(Short, margin*l.Slowest, 4*l.Cut), Long)
}

// Poll returns the limit of a request that asks the host to wait for so long, or
// does not say how long if asked is 0. A bare number such as timeout=30000 may be
// in milliseconds, so no more than an hour is believed.
func Poll(asked time.Duration) time.Duration {
	if asked == 0 {
		return Long
	}
	return min(asked, time.Hour) + Short
}
