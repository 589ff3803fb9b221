package retry

import (
	"math/rand/v2"
	"time"
)

// maxDoublings takes any delay past what a Duration can hold.
const maxDoublings = 64

// ceiling returns the bound on the delay after a run of failures, which is at
// least 1. It leaves half of timeLeft for the attempt itself.
func ceiling(cfg *Config, failures int, timeLeft time.Duration) time.Duration {
	limit := min(cfg.MaxDelay, timeLeft/2)
	if doublings := failures - 1; cfg.BaseDelay <= limit>>doublings {
		return cfg.BaseDelay << doublings
	}
	return limit
}

// jitter spreads delays over the whole range, so that callers who failed
// together do not return together.
func jitter(ceiling time.Duration) time.Duration {
	if ceiling <= 0 {
		return 0
	}
	return rand.N(ceiling)
}
