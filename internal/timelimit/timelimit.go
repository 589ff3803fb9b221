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

// Patient returns the limit of a call that may wait for so long before its last attempt begins.
func Patient(limit, patience time.Duration) time.Duration { return limit + min(patience, longest) }

// Read returns the limit of a read.
func Read(l evidence.Latency) time.Duration { return min(max(Short, margin*l.Slowest), Long) }

// Overtime returns the limit that a kind of read has earned by being cut at the given
// limit: 2 minutes after a cut at 30 s. The read may be a long poll that does not say so.
func Overtime(cut time.Duration) time.Duration { return min(4*cut, Long) }

// Poll returns the limit of a request that asks the host to wait for so long, or
// does not say how long if asked is 0.
func Poll(asked time.Duration) time.Duration {
	if asked == 0 {
		return Long
	}
	return Held(asked) + Short
}

// Held returns how long a host may hold a request that asks it to wait for so long. That
// is a tenth more, since servers such as Consul add jitter. A bare number such as
// timeout=30000 may be in milliseconds, so no more than an hour is believed.
func Held(asked time.Duration) time.Duration { return min(asked, time.Hour) * 11 / 10 }
