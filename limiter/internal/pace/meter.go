package pace

import (
	"slices"
	"time"

	"golang.org/x/time/rate"
)

// A Meter is a limit as a [Queue] sees it. The queue's lock guards the meter, and
// now never goes backwards from one method call to the next.
type Meter interface {
	// Wait returns the time until the nth request from now may go, counting from 1.
	Wait(now time.Time, nth int) time.Duration
	// Take counts a request for which Wait has just returned 0. It reports false,
	// and counts nothing, if the meter must first fetch turns from elsewhere.
	Take(now time.Time) bool
}

// Limits are the limits that a user has set. All of them hold.
type Limits struct {
	Rate    float64 // tokens a second, or 0 for no token bucket
	Burst   int     // the size of the token bucket, at least 1
	Windows []Window
}

// Meters is the [Meter] for a set of [Limits]. The zero Meters limits nothing.
type Meters struct {
	bucket  *rate.Limiter // nil without a Rate
	windows []slidingWindow
}

// Set adopts limits and keeps what has been spent. The bucket keeps its tokens,
// up to the new Burst, and a window keeps its count if its Per is unchanged. A
// new bucket starts full, and a new window empty.
//
// For example, if 8 of "10 a minute" are used, "12 a minute" has room for 4.
func (m *Meters) Set(now time.Time, limits Limits) {
	switch {
	case limits.Rate == 0:
		m.bucket = nil
	case m.bucket == nil:
		m.bucket = rate.NewLimiter(rate.Limit(limits.Rate), limits.Burst)
	default:
		m.bucket.SetLimitAt(now, rate.Limit(limits.Rate))
		m.bucket.SetBurstAt(now, limits.Burst)
	}

	old := m.windows
	m.windows = make([]slidingWindow, len(limits.Windows))
	for i, w := range limits.Windows {
		m.windows[i].Window = w
		if j := slices.IndexFunc(old, func(o slidingWindow) bool { return o.Per == w.Per }); j >= 0 {
			// The groups are copied because two windows may have the same Per.
			m.windows[i].groups, m.windows[i].used = slices.Clone(old[j].groups), old[j].used
		}
	}
}

// Wait implements [Meter], with the longest wait that any of the limits asks for.
func (m *Meters) Wait(now time.Time, nth int) (longest time.Duration) {
	if m.bucket != nil {
		missing := float64(nth) - m.bucket.TokensAt(now)
		longest = Clamp(missing / float64(m.bucket.Limit()) * float64(time.Second))
	}
	for i := range m.windows {
		longest = max(longest, m.windows[i].wait(now, nth))
	}
	return longest
}

// Take implements [Meter]. It always reports true.
func (m *Meters) Take(now time.Time) bool {
	if m.bucket != nil {
		m.bucket.ReserveN(now, 1)
	}
	for i := range m.windows {
		m.windows[i].take(now)
	}
	return true
}

// DropToken removes a token from the bucket, if the bucket has any, and leaves the windows alone.
func (m *Meters) DropToken(now time.Time) {
	if m.bucket != nil {
		m.bucket.AllowN(now, 1)
	}
}

// Forever is the longest wait. Two such waits can be added without overflow.
const Forever = 100 * 365 * 24 * time.Hour

// Clamp turns nanoseconds into a wait from 0 to [Forever].
func Clamp(nanos float64) time.Duration { return time.Duration(min(max(nanos, 0), float64(Forever))) }
