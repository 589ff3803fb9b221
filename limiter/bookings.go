package limiter

import "time"

const (
	// keepTurn is how long a turn is kept past its time if nobody waits for it.
	// Used much later, it would crowd the turns of other replicas.
	keepTurn = 50 * time.Millisecond
	// maxRest is the longest that a replica stays away from a store that has run dry.
	maxRest = 20 * time.Millisecond
)

// bookings is the turns that a replica holds, and what it knows of the next ones.
// With that it refuses calls without asking the store.
type bookings struct {
	unused meters        // the limits with nothing taken, which no fleet can beat
	rest   time.Duration // short enough for the burst to hold what comes meanwhile
	// The time from one of this replica's turns to the next is taken to be in this range.
	minGap, maxGap time.Duration

	turns  []time.Time
	free   time.Time     // no further turn comes sooner
	gap    time.Duration // between further turns, going by the latest batch
	quiet  time.Time     // the store is not asked sooner
	asked  time.Time
	missed int // calls turned away since
	owed   int // requests that went without a turn, to be made up for
}

func newBookings(cfg *Config) bookings {
	b := bookings{unused: newMeters(cfg.Rate, cfg.Burst, cfg.Windows), rest: maxRest, maxGap: forever}
	if cfg.Rate > 0 {
		b.minGap = clamp(float64(time.Second) / cfg.Rate)
		b.rest = max(min(maxRest, clamp(float64(b.minGap)*float64(cfg.Burst)/2)), time.Millisecond)
	}
	if len(cfg.Windows) > 0 { // a window frees many places at once, so one long wait says little of the next
		b.maxGap = clamp(float64(b.minGap) / cfg.Fleet.LocalShare)
	}
	return b
}

// wait is exact for the turns that are booked, and an estimate past them.
func (b *bookings) wait(now time.Time, nth, waiting int) time.Duration {
	for waiting == 0 && len(b.turns) > 0 && now.Sub(b.turns[0]) > keepTurn {
		b.turns = b.turns[1:]
	}
	if nth <= len(b.turns) {
		return max(b.turns[nth-1].Sub(now), 0)
	}
	wait := b.unused.wait(now, nth)
	if first := b.free.Sub(now); first > -storeTimeout {
		wait = max(wait, clamp(float64(first)+float64(nth-len(b.turns)-1)*float64(b.gap)))
	}
	return wait
}

func (b *bookings) take() bool {
	if len(b.turns) == 0 {
		return false
	}
	b.turns = b.turns[1:]
	return true
}

// wanted returns how many turns to ask for now, for waiters that have at most patience.
func (b *bookings) wanted(now time.Time, waiting int, patience time.Duration) int {
	if len(b.turns) > 0 || now.Before(b.quiet) {
		return 0
	}
	if patience < b.rest {
		// Calls that will not wait cannot line up for a batch. Ask for as many
		// as are likely to come before the next round trip.
		waiting += int(float64(b.missed) * float64(b.rest) / float64(max(now.Sub(b.asked), b.rest)))
	}
	return min(waiting+min(b.owed, waiting), maxBatch)
}

// add takes in the store's answer.
func (b *bookings) add(now time.Time, turns []time.Duration, next time.Duration) {
	b.asked, b.missed = now, 0
	repaid := min(b.owed, len(turns)/2)
	b.owed -= repaid
	for _, wait := range turns[:len(turns)-repaid] {
		b.turns = append(b.turns, now.Add(wait))
	}
	b.free, b.gap = now, 0
	if next > 0 || len(turns) == 0 {
		b.free, b.gap = now.Add(max(next, b.rest)), b.minGap
	}
	if len(turns) == 0 {
		b.quiet = now.Add(max(b.rest, next-MaxAhead/2))
	} else {
		b.gap = min(max(b.gap, turns[len(turns)-1]/time.Duration(len(turns))), b.maxGap)
	}
}
