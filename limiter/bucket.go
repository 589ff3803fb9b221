package limiter

import (
	"time"

	"golang.org/x/time/rate"
)

// forever caps a wait at a length to which more can safely be added.
const forever = 100 * 365 * 24 * time.Hour

// bucket is a token bucket.
type bucket struct{ tokens *rate.Limiter }

func newBucket(perSecond float64, burst int) bucket {
	return bucket{rate.NewLimiter(rate.Limit(perSecond), burst)}
}

func (b bucket) wait(now time.Time, nth int) time.Duration {
	missing := float64(nth) - b.tokens.TokensAt(now)
	return clamp(missing / float64(b.tokens.Limit()) * float64(time.Second))
}

func (b bucket) take(now time.Time) { b.tokens.ReserveN(now, 1) }

func clamp(nanos float64) time.Duration { return time.Duration(min(max(nanos, 0), float64(forever))) }
