package systems

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

// outcome is what one contender made of one world.
type outcome struct {
	jobs map[int]job
	effort
}

func (s *stage) outcome() outcome {
	o := outcome{jobs: s.jobs}
	for _, h := range s.hosts {
		if h.watched {
			o.requests, o.work = o.requests+h.spent.requests, o.work+h.spent.work
		}
	}
	return o
}

// served returns the percent of users who got what they came for.
func (o outcome) served() float64 {
	var n float64
	for _, j := range o.jobs {
		if j.served {
			n++
		}
	}
	return 100 * n / float64(len(o.jobs))
}

// slowdown compares the waits of the users who were served both here and in base.
func (o outcome) slowdown(base outcome) float64 {
	own, theirs := ms, ms
	for number, j := range o.jobs {
		if b := base.jobs[number]; j.served && b.served {
			own, theirs = own+j.took, theirs+b.took
		}
	}
	return own.Seconds() / theirs.Seconds()
}

// wait returns the mean seconds until a user is served or told that it failed.
func (o outcome) wait() (mean float64) {
	for _, j := range o.jobs {
		mean += j.took.Seconds() / float64(len(o.jobs))
	}
	return mean
}

// recovery returns how long after the trigger users still failed at 10 in 30 or more.
// Stuck says that they still did so among the last 30.
func (o outcome) recovery(trigger period) (after time.Duration, stuck bool) {
	const window, tooMany = 30, 10
	jobs := slices.SortedFunc(maps.Values(o.jobs), func(a, b job) int { return cmp.Compare(a.began, b.began) })
	failed := 0
	for i, j := range jobs {
		if i >= window && !jobs[i-window].served {
			failed--
		}
		if j.served {
			continue
		}
		if failed++; failed >= tooMany && j.began > trigger.to {
			after, stuck = j.began-trigger.to, i >= len(jobs)-window
		}
	}
	return after, stuck
}

// Harm is counted in points of users served, against net/http.
const someHarm, graveHarm = 2, 10

// A Score sums up one client over some worlds, which all weigh the same.
type Score struct {
	Served float64 // percent of end users
	Harmed int     // worlds with over 2 points of harm

	grave, stuck   int     // worlds
	worst          float64 // harm
	wait, recovery float64 // mean seconds

	slowdown, requests, work float64 // geometric means of the ratios to net/http
}

// Score returns the score of c, which must have played.
func (r Results) Score(c Client) Score {
	s := Score{slowdown: 1, requests: 1, work: 1}
	n := float64(r.Worlds())
	for _, m := range r.matches {
		own, base, harm := m.outcomes[c.Name], m.outcomes[plain.Name], m.harm(c)
		s.Served += own.served() / n
		s.Harmed += oneIf(harm > someHarm)
		s.grave += oneIf(harm > graveHarm)
		s.worst = max(s.worst, harm)
		s.wait += own.wait() / n
		s.slowdown *= math.Pow(own.slowdown(base), 1/n)
		s.requests *= math.Pow(float64(own.requests)/float64(base.requests), 1/n)
		s.work *= math.Pow((own.work+ms).Seconds()/(base.work+ms).Seconds(), 1/n)
		if m.trigger != (period{}) {
			after, stuck := own.recovery(m.trigger)
			s.recovery += after.Seconds() / n
			s.stuck += oneIf(stuck)
		}
	}
	return s
}

func oneIf(b bool) int {
	if b {
		return 1
	}
	return 0
}
