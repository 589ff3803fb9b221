package limiter

import (
	"math"
	"time"
)

const (
	// openOver is the longest time over which a share is opened up. See localShare.gap.
	openOver = 30 * time.Second
	// halfLife is the time in which a rise of a count is half forgotten. See localShare.learn.
	halfLife = 3 * time.Second
)

// localShare is what a replica allows itself while it cannot rely on the store. With a
// part of 1/4 and a limit of 1,000 an hour, a request must pass three checks:
//
//   - The replica has sent fewer than 250 in the last hour, booked or not.
//   - The outage has lasted 120 ms for each request that it has sent in it.
//   - If it expects 900 to have been used when the outage began, it has sent fewer than 25 since.
//
// The first two bound the excess whatever the others do. The third allows for what the others
// have spent, as far as this replica has heard of it.
type localShare struct {
	part   float64
	limits limitSet // the fleet's
	own    meters   // part of each limit, charged with every request
	// gap is the time of outage that earns one request. It makes the whole share
	// available evenly, over the limit's span or over openOver, whichever is less.
	gap time.Duration

	latest answer
	// first and last are usually the same outage. They differ if the store fails again before all
	// replicas have reported what they sent. The first outage then still counts, beside the last.
	first, last outage

	unbooked   meters // the requests sent without a turn that the store has yet to count
	unreported int    // the number of those requests, less any that a booking is reporting now
}

// outage is what the replica knew when the store failed, and what it has sent since.
type outage struct {
	answer
	began time.Time
	sent  int
}

// set adopts limits, and keeps what has been sent.
func (s *localShare) set(now time.Time, limits limitSet, part float64) {
	s.limits, s.part, s.gap = limits, part, 0
	own := limits.part(part)
	if own.Rate > 0 {
		s.gap = min(own.refill(1), openOver/time.Duration(own.Burst))
	}
	for i, w := range limits.Windows {
		// A part of less than one request gets a longer span: a quarter of 2 a minute is 1 in two minutes.
		own.Windows[i].Per = clamp(float64(w.Per) / min(float64(w.Count)*part, 1))
		s.gap = max(s.gap, min(own.Windows[i].Per, openOver)/time.Duration(own.Windows[i].Count))
	}
	s.own.set(now, own)
	s.unbooked.set(now, limits)
}

// learn notes an answer. A count is out of date as soon as another replica books, so the
// replica expects it to rise again, by twice its largest recent rise: after 700 and then 720, to 760.
func (s *localShare) learn(a *answer) {
	// Of two bookings that were under way together, the one with the longer wait for a free turn is taken for the later.
	if a.asked.Before(s.latest.came) && a.next <= s.latest.next {
		return
	}
	a.rise = map[time.Duration]float64{}
	kept := math.Exp2(-a.came.Sub(s.latest.came).Seconds() / halfLife.Seconds())
	for _, t := range a.tallies {
		if last := s.latest.tally(t.Per); last.Filled {
			byOthers := t.Used - max(last.Used, t.AtLeast) - t.Unbooked - len(a.turns)
			a.rise[t.Per] = max(float64(byOthers), kept*s.latest.rise[t.Per])
		}
	}
	s.latest = *a
}

// begin notes that the store failed at that time.
func (s *localShare) begin(at time.Time, settled bool) {
	if s.last = (outage{answer: s.latest, began: at}); settled {
		s.first = s.last
	}
}

// wait returns the time until the nth request from now passes all three checks.
func (s *localShare) wait(now time.Time, nth int) time.Duration {
	wait := max(s.own.wait(now, nth), clamp(float64(s.first.sent+nth-1)*float64(s.gap))-now.Sub(s.first.began))
	for _, limit := range s.limits.each() {
		for _, o := range []*outage{&s.first, &s.last} {
			wait = max(wait, s.roomAfter(o, limit, nth)-now.Sub(o.began))
		}
	}
	return wait
}

// roomAfter returns how long after o began a limit has room for the nth request from now. It
// assumes that each other replica sends as many requests in the outage as this one does.
func (s *localShare) roomAfter(o *outage, limit Window, nth int) time.Duration {
	expected := float64(o.tally(limit.Per).Used) + math.Round(2*o.rise[limit.Per])
	excess := expected + float64(o.sent+nth)/s.part - float64(limit.Count)
	ahead := min(o.next, MaxAhead) // how far ahead the fleet had booked turns
	switch {
	case excess <= 1e-6:
		return 0
	case limit.Per == 0:
		return s.limits.refill(excess)
	case o.began.Sub(o.came)-ahead >= limit.Per: // all that the store counted has left the window
		return 0
	}
	return clamp(float64(limit.Per) + float64(ahead))
}

// record counts a request.
func (s *localShare) record(now time.Time, booked bool) {
	s.own.record(now)
	s.first.sent++
	s.last.sent++
	if !booked {
		s.unbooked.record(now)
		s.unreported++
	}
}

// tallies returns what a booking tells the store of each limit: how many requests this replica sent without
// a turn while the store was failing, and the least that the store's count can be. Unreported is the number of
// those requests, or 0 to report none. Settling is true until all replicas should be back after an outage.
func (s *localShare) tallies(now time.Time, unreported int, settling bool) (all []Tally) {
	unbooked := s.unbooked.usage(now)
	for i, limit := range s.limits.each() {
		t := Tally{Per: limit.Per}
		if unreported > 0 {
			t.Unbooked = unbooked[i].Used
			// That leaves out the requests whose tokens have refilled since, or a long outage would leave a debt of minutes.
			// After a brief outage, report them all: other replicas may have kept the store, and booked those very tokens.
			if now.Sub(s.first.began) < maxBackoff {
				t.Unbooked = max(t.Unbooked, min(unreported, s.first.sent))
			}
		}
		// The store may have restarted empty. A window's count cannot fall before its reset, so until then repeat the last one heard.
		if last := s.latest.tally(limit.Per); limit.Per > 0 && now.Sub(s.latest.asked)+longestBooking < last.Reset {
			t.AtLeast = last.Used
		}
		// The store's bucket refilled during the outage, while the replicas spent those tokens from their shares. Until
		// all have reported, count the refill as spent, less one token. Otherwise a whole burst would follow each outage.
		if limit.Per == 0 && settling {
			t.AtLeast = int(min(float64(s.first.tally(0).Used)+s.limits.Rate*now.Sub(s.first.began).Seconds(), float64(limit.Count-1)))
		}
		all = append(all, t)
	}
	return all
}
