package limiter

import (
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// limitSet is the limits that a user has set. All of them hold.
type limitSet struct {
	Rate    float64 // tokens a second, or 0 for no token bucket
	Burst   int     // the size of the token bucket, at least 1
	Windows []Window
}

// each lists the limits: first the bucket, if there is one, as its Burst with a Per of 0, and then the windows.
func (l limitSet) each() []Window {
	if l.Rate == 0 {
		return l.Windows
	}
	return append([]Window{{Count: l.Burst}}, l.Windows...)
}

// part returns that part of each limit. Counts are rounded down, but not to 0: a quarter of 10 is 2, and of 2 is 1.
func (l limitSet) part(part float64) limitSet {
	of := func(n int) int { return max(int(min(float64(n)*part, math.MaxInt32)), 1) }
	own := limitSet{Rate: l.Rate * part, Burst: of(l.Burst)}
	for _, w := range l.Windows {
		own.Windows = append(own.Windows, Window{Count: of(w.Count), Per: w.Per})
	}
	return own
}

// refill returns the time in which the bucket gains so many tokens. With no Rate, that is forever.
func (l limitSet) refill(tokens float64) time.Duration {
	return clamp(tokens / l.Rate * float64(time.Second))
}

// meters is the [meter] for a limitSet. The zero value limits nothing.
type meters struct {
	limitSet
	bucket  *rate.Limiter // nil without a Rate
	windows []slidingWindow
}

// newMeters returns meters of which nothing is spent.
func newMeters(limits limitSet) (m meters) {
	m.set(time.Now(), limits)
	return m
}

// set adopts limits and keeps what has been spent. The bucket keeps its tokens,
// up to the new Burst, and a window keeps its count if its Per is unchanged. A
// new bucket starts full, and a new window empty.
//
// For example, if 8 of "10 a minute" are used, "12 a minute" has room for 4.
func (m *meters) set(now time.Time, limits limitSet) {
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
	m.limitSet, m.windows = limits, make([]slidingWindow, len(limits.Windows))
	for i, w := range limits.Windows {
		m.windows[i].Window = w
		if j := slices.IndexFunc(old, func(o slidingWindow) bool { return o.Per == w.Per }); j >= 0 {
			// The groups are copied because two windows may have the same Per.
			m.windows[i].groups, m.windows[i].used = slices.Clone(old[j].groups), old[j].used
		}
	}
}

// wait implements [meter], with the longest wait that any of the limits asks for.
func (m *meters) wait(now time.Time, nth int) (longest time.Duration) {
	if m.bucket != nil {
		longest = m.refill(float64(nth) - m.bucket.TokensAt(now))
	}
	for i := range m.windows {
		longest = max(longest, m.windows[i].wait(now, nth))
	}
	return longest
}

// take implements [meter].
func (m *meters) take(now time.Time) {
	if m.bucket != nil {
		m.bucket.ReserveN(now, 1)
	}
	m.takePlace(now)
}

// record counts a request that may have been beyond the limits. An empty bucket runs up no debt for it.
func (m *meters) record(now time.Time) {
	m.takeToken(now)
	m.takePlace(now)
}

// takePlace counts a request in the windows alone.
func (m *meters) takePlace(now time.Time) {
	for i := range m.windows {
		m.windows[i].take(now)
	}
}

// takeToken counts a request in the bucket alone, if that has a token.
func (m *meters) takeToken(now time.Time) {
	if m.bucket != nil {
		m.bucket.AllowN(now, 1)
	}
}

// usage returns what is spent of each limit, in the order of [limitSet.each].
func (m *meters) usage(now time.Time) (all []Tally) {
	if m.bucket != nil {
		tokens := m.bucket.TokensAt(now)
		all = append(all, Tally{Used: m.Burst - int(tokens), Reset: m.refill(math.Floor(tokens) + 1 - tokens), Freed: 1})
	}
	for i := range m.windows {
		w := &m.windows[i]
		t := Tally{Per: w.Per, Used: w.count(now)}
		if t.Used > 0 {
			t.Reset, t.Freed = w.Per-now.Sub(w.groups[0].last), w.groups[0].count
		}
		all = append(all, t)
	}
	return all
}

// timetable gives out turns ahead of time, where requests stand in no line: to a [Handler]'s caller, and
// under ObserveOnly. Each request is counted at the time of its turn, so the meters may run ahead of the clock.
type timetable struct {
	mu     sync.Mutex
	meters meters
	latest time.Time // the latest turn that was given out
}

// set adopts limits, and keeps the turns that were given out.
func (t *timetable) set(limits limitSet) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.meters.set(t.clock(time.Now()), limits)
}

// book returns the time until the next free turn, and takes that turn unless the wait is over longest. The lock must be held.
func (t *timetable) book(now time.Time, longest time.Duration) (wait time.Duration, booked bool) {
	turn := t.clock(now)
	turn = turn.Add(t.meters.wait(turn, 1))
	if wait = turn.Sub(now); wait > longest {
		return wait, false
	}
	t.latest = turn
	t.meters.take(turn)
	return wait, true
}

// clock returns the time that the meters go by, which never runs backwards: now or the latest turn, whichever is later.
func (t *timetable) clock(now time.Time) time.Time { return now.Add(max(t.latest.Sub(now), 0)) }

// forever is the longest wait. Two such waits can be added without overflow.
const forever = 100 * 365 * 24 * time.Hour

// clamp turns nanoseconds into a wait from 0 to [forever].
func clamp(nanos float64) time.Duration { return time.Duration(min(max(nanos, 0), float64(forever))) }
