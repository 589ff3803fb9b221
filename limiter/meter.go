package limiter

import (
	"time"

	"golang.org/x/time/rate"
)

// A meter is a limit. A lock guards it, and the times that it is given never go back.
type meter interface {
	// wait returns the time until the nth request from now may go, counting from 1.
	wait(now time.Time, nth int) time.Duration
	// take counts a request that has no more to wait. It reports false if the
	// meter has to ask elsewhere first.
	take(now time.Time) bool
}

// meters is several limits that all hold.
type meters []meter

func newMeters(perSecond float64, burst int, windows []Window) (all meters) {
	if perSecond > 0 {
		all = append(all, bucket{rate.NewLimiter(rate.Limit(perSecond), burst)})
	}
	for _, w := range windows {
		all = append(all, &slidingWindow{Window: w})
	}
	return all
}

func (all meters) wait(now time.Time, nth int) (longest time.Duration) {
	for _, m := range all {
		longest = max(longest, m.wait(now, nth))
	}
	return longest
}

func (all meters) take(now time.Time) bool {
	for _, m := range all {
		m.take(now)
	}
	return true
}

// bucket is a token bucket.
type bucket struct{ tokens *rate.Limiter }

func (b bucket) wait(now time.Time, nth int) time.Duration {
	missing := float64(nth) - b.tokens.TokensAt(now)
	return clamp(missing / float64(b.tokens.Limit()) * float64(time.Second))
}

func (b bucket) take(now time.Time) bool { return b.tokens.ReserveN(now, 1).OK() }

// forever caps a wait at a length to which more can safely be added.
const forever = 100 * 365 * 24 * time.Hour

func clamp(nanos float64) time.Duration { return time.Duration(min(max(nanos, 0), float64(forever))) }
