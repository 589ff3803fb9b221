// Package window counts events over the recent past.
package window

import (
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
)

const buckets = 10

// Counter counts the events of a rolling span, forgetting them a tenth of the
// span at a time. It is not safe for concurrent use.
type Counter struct {
	width  time.Duration // of one bucket
	end    mono.Time     // of the newest bucket
	newest int
	counts [buckets]uint32
}

// New returns an empty Counter over span.
func New(span time.Duration) Counter { return Counter{width: max(span/buckets, 1)} }

// Add counts one event at now.
func (c *Counter) Add(now mono.Time) {
	c.advance(now)
	c.counts[c.newest]++
}

// Sum returns the number of events in the span that ends at now.
func (c *Counter) Sum(now mono.Time) (sum int) {
	c.advance(now)
	for _, n := range c.counts {
		sum += int(n)
	}
	return sum
}

func (c *Counter) advance(now mono.Time) {
	for passed := 0; now >= c.end; passed++ {
		if passed == buckets {
			c.end = now.Add(c.width)
			return
		}
		c.newest = (c.newest + 1) % buckets
		c.counts[c.newest] = 0
		c.end = c.end.Add(c.width)
	}
}
