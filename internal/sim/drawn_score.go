package sim

import (
	"math"
	"runtime"
	"slices"
	"testing"
)

// An Outcome is what one contender made of one drawn world.
type Outcome struct {
	Answered float64 // percent of the calls
	Wait     float64 // mean milliseconds of the answered calls, long polls aside
	Repeated int     // keyless POSTs that reached the host more than once

	// These are of the calls and requests that began during the fault. They are
	// NaN if no call did.
	FaultLoad     float64 // requests for each call
	FaultWait     float64 // mean milliseconds, answered or not
	FaultAnswered float64 // percent
}

// Play plays the world in virtual time. Only the contender's own jitter differs
// between two plays.
func (d DrawnWorld) Play(t *testing.T, c Contender) Outcome {
	p, tr := d.play(t, c), d.server.trouble
	struck := p.calls.started(tr.from, tr.to)
	return Outcome{
		Answered:      p.calls.percentAnswered(),
		Wait:          mean(p.calls.answered().where(func(r record) bool { return r.url != pollPath }).waits()),
		Repeated:      int(p.repeated.Load()),
		FaultLoad:     p.requests.started(tr.from, tr.to).count() / struck.count(),
		FaultWait:     mean(struck.waits()),
		FaultAnswered: struck.percentAnswered(),
	}
}

// A Match sets a contender's outcome in a world beside that of [Plain].
type Match struct {
	World      DrawnWorld
	Own, Plain Outcome
}

// The limits of harm, in percentage points of a world's calls.
const (
	SomeHarm  = 2
	GraveHarm = 10
)

// Harm is how many points fewer of the calls the contender answered than [Plain].
func (m Match) Harm() float64 { return m.Plain.Answered - m.Own.Answered }

// Matches are one contender's matches, in the order of their worlds.
type Matches []Match

// PlayAll plays every world on all cores, and returns the matches of each contender.
func PlayAll(t *testing.T, worlds []DrawnWorld, contenders ...Contender) []Matches {
	all := make([]Matches, len(contenders))
	for i := range all {
		all[i] = make(Matches, len(worlds))
	}
	workList(runtime.GOMAXPROCS(0), len(worlds), func(w int) {
		plain := worlds[w].Play(t, Plain)
		for i, c := range contenders {
			all[i][w] = Match{worlds[w], worlds[w].Play(t, c), plain}
		}
	})
	return all
}

// Of returns the matches in worlds of one kind.
func (matches Matches) Of(kind WorldKind) Matches {
	return slices.DeleteFunc(slices.Clone(matches), func(m Match) bool { return m.World.Kind != kind })
}

// Baseline returns the matches of [Plain] itself in the same worlds.
func (matches Matches) Baseline() Matches {
	baseline := slices.Clone(matches)
	for i := range baseline {
		baseline[i].Own = baseline[i].Plain
	}
	return baseline
}

// A Score sums up matches. Each world weighs the same, however many calls it has.
// A figure is NaN if no world is of the sort that it measures.
type Score struct {
	Lost          float64 // percent of calls
	Harmed, Grave int     // worlds with more than SomeHarm, and more than GraveHarm
	Repeated      int     // keyless POSTs that reached the host more than once

	OutageLoad float64 // requests for each call during a long outage
	HangWait   float64 // the wait during a long outage that is a hang, against Plain's
	Slowdown   float64 // the wait where Plain answers every call, against Plain's: the 95th percentile

	FleetLoad     float64 // requests for each call while a Fleet's host is overloaded, in the worst world
	FleetAnswered float64 // percent of the calls made in the overload: the host's useful work
}

// MostFleetLoad is the target for Score.FleetLoad. Riding out 20% of random
// failures takes 1.25 requests a call, so a retry budget must allow that much.
// Twice that many retries is taken to be a storm.
const MostFleetLoad = 1.5

// Score sums up the matches.
func (matches Matches) Score() Score {
	var s Score
	var lost, outageLoads, hangWaits, slowdowns, fleetLoads, fleetAnswered []float64
	for _, m := range matches {
		lost = append(lost, 100-m.Own.Answered)
		s.Repeated += m.Own.Repeated
		if m.Harm() > SomeHarm {
			s.Harmed++
		}
		if m.Harm() > GraveHarm {
			s.Grave++
		}
		if m.World.hasLongOutage() {
			outageLoads = append(outageLoads, m.Own.FaultLoad)
			if m.World.server.trouble.symptom == hangs {
				hangWaits = append(hangWaits, m.Own.FaultWait/m.Plain.FaultWait)
			}
		}
		if m.Plain.Answered == 100 && !math.IsNaN(m.Own.Wait) {
			slowdowns = append(slowdowns, m.Own.Wait/m.Plain.Wait)
		}
		if m.World.Kind == Fleet {
			fleetLoads, fleetAnswered = append(fleetLoads, m.Own.FaultLoad), append(fleetAnswered, m.Own.FaultAnswered)
		}
	}
	s.Lost, s.OutageLoad, s.HangWait = mean(lost), mean(outageLoads), mean(hangWaits)
	s.Slowdown, s.FleetLoad, s.FleetAnswered = percentile(slowdowns, 95), percentile(fleetLoads, 100), mean(fleetAnswered)
	return s
}

// hasLongOutage reports whether the host is down for over 5 s and over 100 calls.
// Only open callers count, since they make the same calls in that time whatever the client.
func (d DrawnWorld) hasLongOutage() bool {
	c, tr := d.crowds[0], d.server.trouble
	length := tr.to - tr.from
	calls := float64(c.calls) * float64(length) / float64(c.over)
	return d.Kind == Ordinary && c.pace == openPace && tr.isOutage() && length > 5*second && calls > 100
}

func percentile(values []float64, p int) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	return slices.Sorted(slices.Values(values))[(len(values)-1)*p/100]
}
