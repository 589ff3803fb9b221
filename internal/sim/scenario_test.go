package sim_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/sim"
)

// A plain client's figures follow from each scenario's description by arithmetic.
// If they drift, the scenario has lost its fault and its guard proves nothing.
func TestFaultsHurtAPlainClientAsDescribed(t *testing.T) {
	t.Parallel()
	want := map[string]float64{ // the first figure of each
		"flaky": 80, "hang": 2000, "overload": 0, "quota": 2.5, "stale": 0, "tail": 1000, "cold-blip": 94,
	}
	for name, figure := range want {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			all := sim.Scenarios()
			s := all[slices.IndexFunc(all, func(s sim.Scenario) bool { return s.Name == name })]
			assert.InDelta(t, figure, s.Run(t, sim.Plain, sim.Standard())[0], figure/50)
		})
	}
}
