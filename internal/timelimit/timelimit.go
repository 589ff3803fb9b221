// Package timelimit holds the rule for a call's automatic total time limit.
package timelimit

import "time"

// Usual is the limit of a call that has no deadline.
const Usual = 30 * time.Second

// longest keeps sums of durations from overflowing.
const longest = 365 * 24 * time.Hour

// Least returns the limit of a call with no deadline. That leaves room for what
// the user has allowed: an attempt of the given length and its retry, or the given
// wait and a usual call after it.
func Least(attempt, wait time.Duration) time.Duration {
	return max(2*min(attempt, longest), min(wait, longest)+Usual)
}
