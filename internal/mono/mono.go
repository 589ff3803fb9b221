// Package mono is monotonic time in one word. Unlike a time.Time, it fits in an
// atomic, works with min and max, and costs one clock reading rather than two.
package mono

import (
	"math"
	"time"
)

// Time is an instant. The zero Time is long ago.
type Time int64

// Never is later than any other Time.
const Never Time = math.MaxInt64

// origin is read and never written. The offset keeps Time positive inside a
// synctest bubble, whose clock starts decades earlier.
var origin = time.Now()

const offset = Time(100 * 365 * 24 * time.Hour)

// Now returns the present instant.
func Now() Time { return Time(time.Since(origin)) + offset }

// Add returns t+d, or Never if that is too late to hold.
func (t Time) Add(d time.Duration) Time {
	if d > 0 && t > Never-Time(d) {
		return Never
	}
	return t + Time(d)
}

// Sub returns t-u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// Until returns the time left before t.
func Until(t Time) time.Duration { return t.Sub(Now()) }

// Read is [Now], but also reports whether the caller runs in a synctest bubble,
// whose clock has no monotonic reading. It costs twice as much.
func Read() (now Time, virtual bool) {
	t := time.Now()
	return Time(t.Sub(origin)) + offset, t == t.Round(0) //nolint:staticcheck // Equal would ignore the monotonic reading
}

// Virtual reports whether the caller runs in a synctest bubble.
func Virtual() bool {
	_, virtual := Read()
	return virtual
}
