// Package sim plays faults and hard but healthy traffic against an HTTP client,
// in virtual time. The tests hold this library to each scenario's targets, and
// the benchmarks play the same scenarios against other libraries.
package sim

import (
	"math"
	"net/http"
	"slices"
	"testing"
)

// A Contender builds the client under test on top of the simulated network.
type Contender func(base http.RoundTripper) http.RoundTripper

// Plain is net/http with nothing added.
func Plain(base http.RoundTripper) http.RoundTripper { return base }

// A Setting scales a scenario.
type Setting struct {
	// Load multiplies the traffic, and with it a host's workers or quota.
	Load float64
	// Slowness multiplies the time that answers take. Deadlines and durations
	// stretch only in the scenarios that are about slow answers.
	Slowness float64
	// Repeat multiplies the number of runs that are averaged. Zero is one.
	Repeat int
}

// Standard returns the setting that the targets are stated for: 200 calls a
// second and answers in 20 ms, unless the scenario says otherwise.
func Standard() Setting { return Setting{Load: 1, Slowness: 1} }

// A Unit is what a figure counts. More is better for Percent, less for the rest.
type Unit int

// The units of figures.
const (
	Percent Unit = iota
	Millis
	Seconds
	Count
	Ratio
)

// A Figure is one number that a scenario reports.
type Figure struct {
	Name string
	Unit Unit
	// Default is the target for default settings, and Controlled a stricter one
	// for hedging, adaptive concurrency and server quotas. Zero is no target.
	Default, Controlled float64
}

// Meets reports whether value is at least as good as target.
func (f Figure) Meets(value, target float64) bool {
	if f.Unit == Percent {
		return value >= target
	}
	return value <= target
}

// NoLoss returns the value of a figure that counts lost or answered calls, when none is lost.
func (f Figure) NoLoss() float64 {
	if f.Unit == Percent {
		return 100
	}
	return 0
}

// A Kind says what a scenario asks of a client.
type Kind int

const (
	// Fault scenarios state their own targets.
	Fault Kind = iota
	// Harm scenarios ask for 99% of the answers that Plain gets.
	Harm
)

// A Scenario is a host, its callers and the figures that tell how they fared.
type Scenario struct {
	Name    string // one word, to select it by
	About   string
	Kind    Kind
	Figures []Figure
	// Lossless says that a client with patience must lose no call, which the first figure tells.
	Lossless bool

	runs int                    // how many runs to average at least; zero is one
	play func(*world) []float64 // one value for each figure
}

// Scenarios returns every scenario.
func Scenarios() []Scenario { return slices.Concat(faults(), harms()) }

// Run plays the scenario and returns one value for each figure, NaN where there
// was nothing to measure. Values are means over seeded runs, of which thin
// traffic gets more. Only the contender's own jitter differs between two calls.
func (s Scenario) Run(t *testing.T, c Contender, set Setting) []float64 {
	runs := min(max(s.runs, 1)*int(math.Ceil(1/set.Load)), 40) * max(set.Repeat, 1)
	samples := make([][]float64, len(s.Figures))
	for run := range runs {
		simulate(t, c, set, run, func(w *world) {
			for i, value := range s.play(w) {
				if !math.IsNaN(value) {
					samples[i] = append(samples[i], value)
				}
			}
		})
	}
	values := make([]float64, len(samples))
	for i := range samples {
		values[i] = mean(samples[i])
	}
	return values
}

// Targets returns what each figure must reach in the Standard setting, with or
// without load control. Zero is no target.
func (s Scenario) Targets(t *testing.T, controlled bool) []float64 {
	targets := make([]float64, len(s.Figures))
	if s.Kind != Fault {
		for i, plain := range s.Run(t, Plain, Standard()) {
			targets[i] = 0.99 * plain
		}
		return targets
	}
	for i, f := range s.Figures {
		targets[i] = f.Default
		if controlled && f.Controlled != 0 {
			targets[i] = f.Controlled
		}
	}
	return targets
}
