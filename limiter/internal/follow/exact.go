package follow

import (
	"time"

	"github.com/resilienthttp/resilienthttp/internal/quota"
)

// jitter is how much the time that requests take to reach the server may differ.
const jitter = 5 * time.Millisecond

// updateExact learns from a statement whose figures are from when its request, sent
// at that time, arrived. So a slow answer loses little time: if it took 200 ms to
// say "full in 500 ms", the bucket is full in 305 ms.
func (l *allowance) updateExact(now time.Time, s quota.Statement, sent time.Time, f *inFlight) {
	later := sent.Sub(l.newestSent)
	arrivedLast := later > 0
	switch moved := later + s.Reset - l.stated.Reset; {
	case later.Abs() > reorder, s.Steady && later.Abs() > jitter:
	case s.Steady, s.Freed == l.stated.Freed && moved.Abs() <= s.Window/60, s.Freed+s.Remaining == s.Limit && l.stated.Freed+l.stated.Remaining == s.Limit:
		// They were sent together, and no place was freed between their arrivals.
		arrivedLast = s.Remaining < l.stated.Remaining
	default:
		arrivedLast = moved > 0
	}
	if !arrivedLast {
		if s.Steady && later >= 0 { // it was counted as in flight, and a bucket's figure does not show whether it was included
			l.remaining--
		}
		return
	}
	// The request may have arrived late. A window allows more for that, since a
	// reset that is taken too early has all that it frees refused.
	margin := jitter
	if !s.Steady {
		margin = max(jitter, s.Window/50)
	}
	from := sent.Add(min(now.Sub(sent), margin))
	l.newestSent, l.counted, l.stated = sent, sent.Add(-transit), s
	l.remaining, l.reset, l.freed, l.steady, l.refilledAt = s.Remaining, from.Add(s.Reset), s.Freed, s.Steady, time.Time{}
	if !l.steady {
		return
	}
	// A full bucket gains nothing, so it matters when each request in flight was sent.
	l.counted, l.refilledAt = sent, from
	first := len(f.sent) + f.unsent - int(f.since(l.counted))
	for taken, at := range f.sent[first:] {
		if at.After(l.refilledAt) {
			l.remaining, l.refilledAt = min(l.remaining+float64(at.Sub(l.refilledAt))/l.interval(), l.size+float64(taken)), at
		}
	}
}
