package limiter

import (
	"time"
)

const (
	// maxKeep is the upper bound of bookings.keep.
	maxKeep = 50 * time.Millisecond
	// maxRest is the upper bound of bookings.rest.
	maxRest = 20 * time.Millisecond
	// maxBatch is the most turns that one booking asks for.
	maxBatch = 256
)

// bookings is the turns that a replica holds, and its forecast of later turns.
// With the forecast, the replica can refuse calls without asking the store.
type bookings struct {
	// bestCase is the limits with nothing ever spent. No turn can come sooner than it says.
	bestCase meters
	// rest is the least time between bookings once the store has run out of turns.
	// Half the bucket refills in that time at most, so no token is lost: at 1,000
	// a second with a burst of 10, rest is 5 ms.
	rest time.Duration
	// keep is how long a turn is kept past its time if no request can use it. A turn used much later
	// would crowd those of other replicas. To allow for keep, a store counts a request in a window that much longer.
	keep           time.Duration
	minGap, maxGap time.Duration // bounds of forecast.gap

	turns    []time.Time // booked and not yet used, in order
	forecast *forecast
	bookedAt time.Time // when the store last answered
	refused  int       // calls that got no turn since bookedAt
}

// forecast is what the latest booking said of the turns beyond its batch.
type forecast struct {
	nextFree    time.Time     // no further turn comes sooner
	gap         time.Duration // the expected time between this replica's further turns
	nextBooking time.Time     // the store is not asked sooner
}

// set adopts limits. It drops the forecast, which was for the old limits: "no turn
// for 20 hours" may be untrue once a daily window has been raised.
func (b *bookings) set(limits limitSet, localShare float64) {
	b.bestCase, b.forecast = newMeters(limits), new(forecast)
	b.rest, b.keep, b.minGap, b.maxGap = maxRest, maxKeep, 0, forever
	if limits.Rate > 0 {
		b.minGap = limits.refill(1)
		b.rest = max(min(maxRest, limits.refill(float64(limits.Burst)/2)), time.Millisecond)
	}
	for _, w := range limits.Windows {
		b.keep = min(b.keep, w.Per/60)
		// A window can free many places at once, so a wait of 50 s for one turn does
		// not mean 50 s more for the next. Expect at least the local share of the rate.
		b.maxGap = clamp(float64(b.minGap) / localShare)
	}
}

// lapse drops the turns that are more than keep in the past.
func (b *bookings) lapse(now time.Time) {
	for len(b.turns) > 0 && now.Sub(b.turns[0]) > b.keep {
		b.turns = b.turns[1:]
	}
}

// wait returns the time until the nth turn. That is exact for a booked turn, and an estimate for a later one.
func (b *bookings) wait(now time.Time, nth int) time.Duration {
	if nth <= len(b.turns) {
		return max(b.turns[nth-1].Sub(now), 0)
	}
	wait := b.bestCase.wait(now, nth)
	// The forecast is out of date once its first turn is more than a round trip in the past.
	if first := b.forecast.nextFree.Sub(now); first > -storeTimeout {
		wait = max(wait, clamp(float64(first)+float64(nth-len(b.turns)-1)*float64(b.forecast.gap)))
	}
	return wait
}

// wanted returns how many turns to book now, for attempts that will wait no longer than within.
func (b *bookings) wanted(now time.Time, waiting int, within time.Duration) int {
	if len(b.turns) > 0 || now.Before(b.forecast.nextBooking) {
		return 0
	}
	if within < b.rest {
		// Calls that will not wait cannot line up for a batch, so book for the calls
		// that are likely to come before the next booking. With 30 refused in the
		// last 60 ms and a rest of 20 ms, that is 10 more.
		waiting += int(float64(b.refused) * float64(b.rest) / float64(max(now.Sub(b.bookedAt), b.rest)))
	}
	return min(waiting, maxBatch)
}

// add records the store's answer, and writes to f what that says of further turns.
func (b *bookings) add(a *answer, f *forecast) {
	now, turns, next := a.came, a.turns, a.next
	b.bookedAt, b.refused = now, 0
	for _, wait := range turns {
		b.turns = append(b.turns, now.Add(wait))
	}

	f.nextFree, f.gap = now, 0
	if next > 0 || len(turns) == 0 { // the store has run out of turns for now
		f.nextFree, f.gap = now.Add(max(next, b.rest)), b.minGap
	}
	if len(turns) == 0 {
		// Ask again once the next turn is near enough to book: in 9.5 minutes, if it is 10 minutes off.
		f.nextBooking = now.Add(max(b.rest, next-MaxAhead/2))
	} else {
		// If the last of 4 turns is 200 ms off, expect a turn every 50 ms.
		f.gap = min(max(f.gap, turns[len(turns)-1]/time.Duration(len(turns))), b.maxGap)
	}
}
