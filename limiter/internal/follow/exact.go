package follow

import (
	"time"

	"github.com/resilienthttp/resilienthttp/internal/quota"
)

// jitter is how much the time that requests take to reach the server may differ.
const jitter = 5 * time.Millisecond

// updateExact learns from a statement whose figures are from when its request, sent
// at that time, arrived. So however slow the answer was, no time is lost: if it took
// 200 ms to say "more in 500 ms", there is more in 305 ms.
func (l *allowance) updateExact(now time.Time, s quota.Statement, sent time.Time, f *inFlight) {
	from, later := sent.Add(min(now.Sub(sent), jitter)), sent.Sub(l.newestSent)
	arrivedLast := later > 0
	switch moved := from.Add(s.Reset).Sub(l.reset); {
	case later.Abs() > jitter:
	case s.Steady || s.Freed == l.freed && moved.Abs() <= jitter: // sent together, and nothing was freed in between
		arrivedLast = s.Remaining < l.stated
	default:
		arrivedLast = moved > 0
	}
	if !arrivedLast {
		if s.Steady && later >= 0 { // it was counted as in flight, and a bucket's figure does not show whether it was included
			l.remaining--
		}
		return
	}
	l.newestSent, l.counted, l.stated = sent, sent.Add(-jitter), s.Remaining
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
