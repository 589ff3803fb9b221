package fleet

import (
	"math"
	"slices"
	"time"

	"github.com/resilienthttp/resilienthttp/limiter/internal/pace"
)

// openOver is the longest time over which a share is opened up. See share.gap.
const openOver = 30 * time.Second

// share is what a replica allows itself while it cannot rely on the store. With a
// part of 1/4 and a limit of 1,000 an hour, a request must pass three checks:
//
//   - The replica has sent fewer than 250 in the last hour, booked or not.
//   - If the store last said that 900 were used, it has sent fewer than 25 in the outage.
//   - The outage has lasted 120 ms for each request that it has sent in it.
//
// The first keeps the fleet within its limit if the load was even, and the second if
// the store's word was recent. The third bounds the excess where neither is so.
type share struct {
	part   float64
	limits pace.Limits   // the fleet's
	own    pace.Meters   // part of each limit, charged with every request
	gap    time.Duration // opens a limit's part over the limit's span, or over openOver if that is less

	latest, before counts // the store's last word, and its last word before the outage
	began          time.Time
	sent           int // since the outage began

	unbooked pace.Meters // requests that the store has yet to hear of, in each window
	tokens   int         // and in the bucket
}

// counts is what the store said in answer to a booking that began at that time.
type counts struct {
	at      time.Time
	next    time.Duration // until the first free turn
	tallies []Tally
}

// of returns the tally of the limit with that Per, and false if the store gave none.
func (c *counts) of(per time.Duration) (Tally, bool) {
	if i := slices.IndexFunc(c.tallies, func(t Tally) bool { return t.Per == per && t.Filled }); i >= 0 {
		return c.tallies[i], true
	}
	return Tally{}, false
}

// set adopts limits, and keeps what has been sent.
func (s *share) set(now time.Time, limits pace.Limits, part float64) {
	s.limits, s.part, s.gap = limits, part, 0
	own := pace.Limits{Rate: limits.Rate * part, Burst: s.partOf(limits.Burst)}
	if own.Rate > 0 {
		s.gap = min(own.Refill(1), openOver/time.Duration(own.Burst))
	}
	for _, w := range limits.Windows {
		// A part of less than one request gets a longer span: a quarter of 2 a minute is 1 in two minutes.
		w = pace.Window{Count: s.partOf(w.Count), Per: pace.Clamp(float64(w.Per) / min(float64(w.Count)*part, 1))}
		own.Windows = append(own.Windows, w)
		s.gap = max(s.gap, min(w.Per, openOver)/time.Duration(w.Count))
	}
	s.own.Set(now, own)
	s.unbooked.Set(now, pace.Limits{Windows: limits.Windows})
}

// partOf rounds down, but not to 0: a quarter of 10 is 2, and of 2 is 1.
func (s *share) partOf(n int) int { return max(int(min(float64(n)*s.part, math.MaxInt32)), 1) }

// begin notes that an outage began at that time.
func (s *share) begin(at time.Time) { s.before, s.began, s.sent = s.latest, at, 0 }

// wait returns the time until the nth request from now passes all three checks.
func (s *share) wait(now time.Time, nth int) time.Duration {
	wait := max(s.own.Wait(now, nth), pace.Clamp(float64(s.sent+nth-1)*float64(s.gap))-now.Sub(s.began))
	for _, limit := range s.limits.Each() {
		if t, ok := s.before.of(limit.Per); ok {
			wait = max(wait, s.waitForRoom(limit, t, float64(s.sent+nth)/s.part)-now.Sub(s.began))
		}
	}
	return wait
}

// waitForRoom returns how long after the outage began a limit, last tallied as t, has room for so many requests.
func (s *share) waitForRoom(limit pace.Window, t Tally, requests float64) time.Duration {
	excess, age := requests-float64(limit.Count-t.Used), s.began.Sub(s.before.at)
	switch {
	case limit.Per == 0: // the others may have taken all that has come back since the tally
		return s.limits.Refill(excess)
	case t.Used > limit.Count && age < limit.Per+MaxAhead: // turns were being booked ahead, and those leave the window later
		return limit.Per + min(s.before.next, MaxAhead)
	case age >= limit.Per: // the tally says nothing of this span
		return 0
	case excess+math.Floor(float64(limit.Count)*float64(age)/float64(limit.Per)) <= 0: // even if the others went on at the limit's pace
		return 0
	}
	return limit.Per
}

// record counts a request.
func (s *share) record(now time.Time, booked bool) {
	s.own.Record(now)
	if s.sent++; !booked {
		s.unbooked.Record(now)
		s.tokens++
	}
}

// tallies returns what a booking tells the store of each limit. With report, that includes the unbooked requests.
func (s *share) tallies(now time.Time, report, settling bool) (all []Tally) {
	for _, limit := range s.limits.Each() {
		t := Tally{Per: limit.Per}
		// A window's count cannot fall before its reset, unless the store has lost it.
		if last, _ := s.latest.of(limit.Per); limit.Per > 0 && now.Sub(s.latest.at)+longestBooking < last.Reset {
			t.AtLeast = last.Used
		}
		// The store's bucket refills while replicas spend their shares, so until they are
		// all back, take that refill as spent. Or a whole burst would follow each outage.
		if before, _ := s.before.of(0); limit.Per == 0 && settling {
			t.AtLeast = int(min(float64(before.Used)+s.limits.Rate*now.Sub(s.began).Seconds(), float64(limit.Count-1)))
		}
		all = append(all, t)
	}
	if report {
		all[0].Unbooked = s.tokens // replaced below, if the first limit is a window
		for i, u := range s.unbooked.Usage(now) {
			all[len(all)-len(s.limits.Windows)+i].Unbooked = u.Used
		}
	}
	return all
}

// reported forgets the unbooked requests.
func (s *share) reported(now time.Time) {
	s.unbooked, s.tokens = pace.Meters{}, 0
	s.unbooked.Set(now, pace.Limits{Windows: s.limits.Windows})
}
