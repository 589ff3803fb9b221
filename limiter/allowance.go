package limiter

import (
	"math"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/limiter/internal/quota"
)

const (
	// transit is the time within which a request is taken to reach the server's count.
	transit = time.Second
	// reorder is how far apart two requests must be sent to be counted in that order.
	reorder = 50 * time.Millisecond
)

// allowance follows one of the server's limits, in requests.
//
// Requests may go while the server's figure is above the number in flight. A
// reset promises more, but not how much, so one request goes to ask. If its
// answer is slow to come, others follow at the limit's average rate.
type allowance struct {
	name  string
	left  float64   // before the requests in flight are taken off
	since time.Time // those sent earlier are in left already
	reset time.Time

	size   float64       // what it holds when full
	stated bool          // size is the server's word, and so fit to refuse calls by
	span   time.Duration // in which size comes back
	steady bool          // it comes back all the time, and not at reset
	grown  time.Time     // up to when left includes that; zero until it starts to

	sent, heard time.Time // of the newest request that has reported
	price       price
}

func newAllowance(name string) *allowance {
	return &allowance{name: strings.Clone(name), left: math.Inf(1)}
}

func (l *allowance) wait(now time.Time, nth int, f *flights) time.Duration {
	l.advance(now, f)
	room := l.left - f.since(l.since)
	switch missing := float64(nth) - room; {
	case missing <= 1e-6:
		return 0
	case l.steady:
		return max(clamp(missing*l.interval()), time.Microsecond)
	}
	first := l.reset.Sub(now)
	if first <= 0 {
		first = soon
	}
	if !l.stated {
		return first
	}
	ahead := float64(nth-1) - math.Floor(max(room, 0))
	return first + clamp(math.Floor(ahead/l.size)*float64(l.span))
}

// interval is the nanoseconds in which one request comes back, on average.
func (l *allowance) interval() float64 { return float64(l.span) / l.size }

// advance adds what has come back by now.
func (l *allowance) advance(now time.Time, f *flights) {
	interval := l.interval()
	if !l.steady {
		if now.Before(l.reset) || l.size == 0 {
			return
		}
		if l.grown.IsZero() {
			l.left, l.since, l.grown = max(l.left-f.since(l.since), 1), l.reset, l.reset
		}
		if now.Sub(l.reset) < min(l.span/2, time.Second) {
			return
		}
		interval = min(interval, float64(time.Second))
	}
	l.left = min(l.left+float64(now.Sub(l.grown))/interval, max(l.left, l.size+f.since(l.since)))
	l.grown = now
}

// cutShort brings the reset forward to now.
func (l *allowance) cutShort(now time.Time) {
	if l.steady || l.reset.After(now) {
		l.reset, l.steady, l.stated, l.grown = now, false, false, time.Time{}
	}
}

// hear takes in s, which is part of r.
func (l *allowance) hear(now time.Time, s quota.Statement, r *report, f *flights) {
	l.advance(now, f)
	newest := !r.sent.Before(l.heard) || r.sent.Sub(l.sent) > reorder
	if s.Units {
		s = l.price.inRequests(s, r.sent, newest)
	}
	l.measure(s)
	switch {
	case r.refused:
	case r.sent.Before(l.since):
		return
	case now.Sub(r.sent) > max(s.Reset, time.Second): // it speaks of a span that is over
		l.left--
		return
	}
	if newest {
		l.sent, l.heard, l.since = r.sent, now, r.sent.Add(-transit)
	} else if s.Remaining >= l.left { // responses overtake each other, and the lowest figure is the latest
		return
	}

	reset := now.Add(s.Reset)
	switch later := reset.Sub(l.reset); {
	case r.refused && s.Remaining < 1 && r.retryAfter > 0:
		reset, s.Steady = now.Add(r.retryAfter), false
	case r.refused && s.Remaining < 1 && s.Steady:
		reset, s.Steady = now.Add(min(s.Reset, max(clamp(l.interval()), time.Second))), false
	case !r.refused && s.Remaining <= l.left && l.reset.After(now) && later > 0 && later <= time.Second:
		reset = l.reset // the same moment, rounded up to a second
	}
	l.left, l.reset, l.steady, l.grown = s.Remaining, reset, s.Steady, time.Time{}
	if l.steady {
		l.grown = now
	}
}

// measure sets size and span from s or, where s is silent, from the most that has been seen.
func (l *allowance) measure(s quota.Statement) {
	if l.stated = s.Limit > 0; l.stated {
		l.size = 0
	}
	l.size = max(l.size, s.Limit, s.Remaining, 1)
	switch {
	case s.Steady:
		l.span = max(clamp(float64(s.Reset)*l.size/(s.Limit-s.Remaining)), 1)
	case s.Window > 0:
		l.span = s.Window
	default:
		l.span = max(l.span, s.Reset, time.Second)
	}
}
