package systems

import (
	"math"

	"github.com/resilienthttp/resilienthttp/internal/sim"
)

// A Figure is one measure of a run, and the target that resilienthttp is held to.
type Figure struct {
	Name    string
	Unit    sim.Unit
	Values  []float64 // in the order of the run's Clients
	Target  float64
	AtLeast bool // the target is a floor, and not a ceiling
}

// Met reports whether resilienthttp meets the target.
func (f Figure) Met() bool {
	own := f.Values[len(f.Values)-1]
	if f.AtLeast {
		return own >= f.Target
	}
	return own <= f.Target
}

// Verdict returns the figures of the judged worlds. Each target is set by net/http
// or by the number of worlds, so that none depends on who else plays.
func (r *Run) Verdict() []Figure {
	judged := r.Judged()
	base, worlds := judged.Score(plain), float64(judged.Worlds())
	each := func(figure func(Score) float64) (values []float64) {
		for _, c := range r.Clients {
			values = append(values, figure(judged.Score(c)))
		}
		return values
	}
	return []Figure{
		{"End users served", sim.Percent, each(func(s Score) float64 { return s.Served }), base.Served + 2, true},
		{"Systems over 2 points worse than net/http", sim.Count, each(func(s Score) float64 { return float64(s.Harmed) }), math.Floor(worlds / 40), false},
		{"Systems over 10 points worse", sim.Count, each(func(s Score) float64 { return float64(s.grave) }), math.Floor(worlds / 160), false},
		{"Systems still failing when the run ends", sim.Count, each(func(s Score) float64 { return float64(s.stuck) }), float64(base.stuck / 2), false},
		{"Kinds over a point worse than net/http", sim.Count, r.countKinds(servesFewer), 1, false},
		{"Kinds clearly slower than net/http", sim.Count, r.countKinds(isClearlySlower), 2, false},
	}
}

// countKinds returns, for each client, the number of judged kinds in which it is worse than net/http.
func (r *Run) countKinds(worse func(own, base Score) bool) []float64 {
	counts := make([]float64, len(r.Clients))
	for _, k := range r.judgedKinds() {
		base := k.Score(plain)
		for i, c := range r.Clients {
			counts[i] += float64(oneIf(worse(k.Score(c), base)))
		}
	}
	return counts
}

func servesFewer(own, base Score) bool { return own.Served < base.Served-1 }

// isClearlySlower reports whether the users whom both clients serve wait a quarter
// longer, or all users wait twice as long and hardly more of them are served.
func isClearlySlower(own, base Score) bool {
	waitsInVain := own.Served < base.Served+1 && own.wait > 2*base.wait
	return own.slowdown > 1.25 || waitsInVain
}
