package bench

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/resilienthttp/resilienthttp/internal/sim"
)

func isFault(s sim.Scenario) bool { return s.Kind == sim.Fault }
func isHarm(s sim.Scenario) bool  { return s.Kind != sim.Fault }

func rivals() []contender {
	if *oursOnly {
		return nil
	}
	return peers
}

// targetTable holds our stacks to the targets, which the first of them selects. The stack with
// patience waits on purpose, so its only target is to lose nothing where a scenario says so.
func targetTable(include func(sim.Scenario) bool, stacks ...contender) func(*testing.T, *table) {
	return func(t *testing.T, tab *table) {
		all := slices.Concat(rivals(), stacks, []contender{patient})
		tab.head = slices.Concat([]string{"Scenario", "Figure"}, names(all), []string{"Target", "Result"})
		eachScenario(t, tab, include, func(t *testing.T, s sim.Scenario) (rows [][]string) {
			results := play(t, s, all, sim.Standard())
			label := "`" + s.Name + "`: " + s.About
			for i, target := range s.Targets(t, stacks[0].name == controlled.name) {
				if target == 0 {
					continue
				}
				f := s.Figures[i]
				missed := slices.ContainsFunc(results[len(rivals()):len(all)-1], func(r []float64) bool { return !f.Meets(r[i], target) })
				bound := "≤ "
				if f.Unit == sim.Percent {
					bound = "≥ "
				}
				bound += format(f.Unit, target)
				if s.Lossless && i == 0 {
					bound += "; " + format(f.Unit, f.NoLoss()) + " with `Patience`"
					missed = missed || !f.Meets(results[len(all)-1][i], f.NoLoss())
				}
				rows = append(rows, append(figureRow(label, s, i, results), bound, verdict(!missed)))
				label = ""
			}
			return rows
		})
	}
}

// settingTable plays every scenario away from the setting that has targets, and
// names the peers that are ahead of each of our stacks.
func settingTable(set sim.Setting) func(*testing.T, *table) {
	return func(t *testing.T, tab *table) {
		all := slices.Concat(rivals(), []contender{defaults, controlled})
		tab.head = slices.Concat([]string{"Scenario", "Figure"}, names(all), []string{"Ahead of the defaults", "Ahead of load control"})
		eachScenario(t, tab, func(sim.Scenario) bool { return true }, func(t *testing.T, s sim.Scenario) (rows [][]string) {
			results := play(t, s, all, set)
			for i := range s.Figures {
				row := figureRow("`"+s.Name+"`", s, i, results)
				for _, our := range results[len(rivals()):] {
					var winners []string
					for p, peer := range rivals() {
						if ahead(s.Figures, i, results[p], our) {
							winners = append(winners, peer.name)
						}
					}
					row = append(row, strings.Join(winners, ", "))
				}
				rows = append(rows, row)
			}
			return rows
		})
	}
}

// eachScenario measures scenarios in parallel, and adds their rows in order.
func eachScenario(t *testing.T, tab *table, include func(sim.Scenario) bool, measure func(*testing.T, sim.Scenario) [][]string) {
	scenarios := sim.Scenarios()
	rows := make([][][]string, len(scenarios))
	t.Cleanup(func() { tab.rows = slices.Concat(rows...) })
	for i, s := range scenarios {
		if include(s) {
			t.Run(s.Name, func(t *testing.T) {
				t.Parallel()
				rows[i] = measure(t, s)
			})
		}
	}
}

func play(t *testing.T, s sim.Scenario, all []contender, set sim.Setting) (results [][]float64) {
	for _, c := range all {
		results = append(results, s.Run(t, c.in(s), set))
	}
	return results
}

func names(all []contender) (names []string) {
	for _, c := range all {
		names = append(names, c.name)
	}
	return names
}

func figureRow(label string, s sim.Scenario, figure int, results [][]float64) []string {
	row := []string{label, s.Figures[figure].Name}
	for _, values := range results {
		row = append(row, format(s.Figures[figure].Unit, values[figure]))
	}
	return row
}

// ahead reports whether a is clearly better than b in one figure, without paying
// for it in another: a client that fails every call at once has a fine p99.
func ahead(figures []sim.Figure, figure int, a, b []float64) bool {
	for i, f := range figures {
		if clearlyBetter(f.Unit, b[i], a[i]) {
			return false
		}
	}
	return clearlyBetter(figures[figure].Unit, a[figure], b[figure])
}

// clearlyBetter asks for two points of a percentage, or else for a quarter less,
// by more than a trifle.
func clearlyBetter(unit sim.Unit, a, b float64) bool {
	if unit == sim.Percent {
		return a > b+2
	}
	trifle := map[sim.Unit]float64{sim.Millis: 5, sim.Seconds: 0.1, sim.Count: 1, sim.Ratio: 0.05}
	return a < 0.75*b && b-a > trifle[unit]
}

func format(unit sim.Unit, value float64) string {
	if math.IsNaN(value) {
		return "–"
	}
	switch unit {
	case sim.Percent:
		return fmt.Sprintf("%.4g%%", math.Floor(value*10+1e-9)/10) // 100% means every call
	case sim.Millis:
		return fmt.Sprintf("%.0f ms", value)
	case sim.Seconds:
		return fmt.Sprintf("%.1f s", value)
	case sim.Ratio:
		return fmt.Sprintf("%.2f", value)
	default:
		return fmt.Sprint(math.Round(value*10) / 10)
	}
}
