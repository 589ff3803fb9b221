package pace

import (
	"math"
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

// Each lists the limits: first the bucket, if there is one, as its Burst with a Per of 0, and then the windows.
func (l Limits) Each() []Window {
	if l.Rate == 0 {
		return l.Windows
	}
	return append([]Window{{Count: l.Burst}}, l.Windows...)
}

// Part returns that part of each limit. Counts are rounded down, but not to 0: a quarter of 10 is 2, and of 2 is 1.
func (l Limits) Part(part float64) Limits {
	of := func(n int) int { return max(int(min(float64(n)*part, math.MaxInt32)), 1) }
	own := Limits{Rate: l.Rate * part, Burst: of(l.Burst)}
	for _, w := range l.Windows {
		own.Windows = append(own.Windows, Window{Count: of(w.Count), Per: w.Per})
	}
	return own
}

// Refill returns the time in which the bucket gains so many tokens.
func (l Limits) Refill(tokens float64) time.Duration {
	return Clamp(tokens / l.Rate * float64(time.Second))
}

// Meters is the [Meter] for a set of [Limits]. The zero Meters limits nothing.
type Meters struct {
	bucket  *rate.Limiter // nil without a Rate
	windows []slidingWindow
}

// NewMeters returns Meters of which nothing is spent.
func NewMeters(limits Limits) *Meters {
	m := new(Meters)
	m.Set(time.Now(), limits)
	return m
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
		longest = m.untilTokens(now, nth)
	}
	for i := range m.windows {
		longest = max(longest, m.windows[i].wait(now, nth))
	}
	return longest
}

// untilTokens returns the time until the bucket has gained enough for n requests.
func (m *Meters) untilTokens(now time.Time, n int) time.Duration {
	return Limits{Rate: float64(m.bucket.Limit())}.Refill(float64(n) - m.bucket.TokensAt(now))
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

// Record counts a request that may have been beyond the limits. An empty bucket runs up no debt for it.
func (m *Meters) Record(now time.Time) {
	if m.bucket != nil {
		m.bucket.AllowN(now, 1)
	}
	for i := range m.windows {
		m.windows[i].take(now)
	}
}

// Forget takes a request that was counted at that time out of the windows.
func (m *Meters) Forget(counted time.Time) {
	for i := range m.windows {
		m.windows[i].forget(counted)
	}
}

// Usage is how much of one limit is spent.
type Usage struct {
	Used  int           // requests in the window, or tokens missing from the bucket, rounded up
	Reset time.Duration // the time until Used next falls
	Freed int           // by how much it falls then
}

// Usage returns the usage of each limit, in the order of [Limits.Each].
func (m *Meters) Usage(now time.Time) (all []Usage) {
	if b := m.bucket; b != nil {
		left := int(b.TokensAt(now))
		all = append(all, Usage{b.Burst() - left, m.untilTokens(now, left+1), 1})
	}
	for i := range m.windows {
		w := &m.windows[i]
		w.expire(now)
		u := Usage{Used: w.used}
		if len(w.groups) > 0 {
			u.Reset, u.Freed = w.Per-now.Sub(w.groups[0].last), w.groups[0].count
		}
		all = append(all, u)
	}
	return all
}

// Forever is the longest wait. Two such waits can be added without overflow.
const Forever = 100 * 365 * 24 * time.Hour

// Clamp turns nanoseconds into a wait from 0 to [Forever].
func Clamp(nanos float64) time.Duration { return time.Duration(min(max(nanos, 0), float64(Forever))) }
