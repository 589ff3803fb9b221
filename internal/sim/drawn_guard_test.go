package sim_test

import (
	"cmp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/sim"
)

// The targets allow 6 harmed worlds in 300, and 2 gravely harmed. In 40 worlds a
// library that just meets them expects 0.8 and 0.27, and has at most 2 and 1 in
// about 19 samples of 20. The seeds are fixed, so every run has the same sample.
const (
	sampleSize = 40
	mostHarmed = 2
	mostGrave  = 1
)

func TestDefaultsDoNoHarmInDrawnWorlds(t *testing.T) {
	t.Parallel()
	matches := sim.PlayAll(t, sim.DrawRange(1, sampleSize), withDefaults)[0]
	for i, m := range matches {
		if m.Harm() > sim.SomeHarm {
			if matches[i] = middleOfThree(t, m); matches[i].Harm() > sim.SomeHarm {
				t.Log(describe(matches[i]))
			}
		}
	}

	ours, plain := matches.Score(), matches.Baseline().Score()
	t.Logf("ours %+v\nplain %+v", ours, plain)
	assert.LessOrEqual(t, ours.Harmed, mostHarmed, "worlds over 2 points worse than net/http")
	assert.LessOrEqual(t, ours.Grave, mostGrave, "worlds over 10 points worse than net/http")
	assert.Less(t, ours.Lost, plain.Lost, "percent of calls lost")
	assert.Zero(t, ours.Repeated, "keyless POSTs that arrived twice")
	assert.LessOrEqual(t, ours.FleetLoad, sim.MostFleetLoad, "requests a call from 100 processes to an overloaded host")
	assert.GreaterOrEqual(t, ours.FleetAnswered, plain.FleetAnswered-sim.SomeHarm, "percent of those calls answered")

	// The allowance of harmed worlds must not hide a kind that fails as a whole.
	for _, kind := range sim.WorldKinds() {
		own := matches.Of(kind)
		assert.LessOrEqual(t, own.Score().Lost, own.Baseline().Score().Lost+sim.SomeHarm, "percent of calls lost in %s", kind)
	}
}

// Ten seeds in a row hold every kind of world. This is the sample that runs under the race detector.
func TestEveryKindOfWorldIsPlayedWithNoWriteDoubled(t *testing.T) {
	t.Parallel()
	matches := sim.PlayAll(t, sim.DrawRange(sampleSize+1, 10), withDefaults)[0]
	assert.Zero(t, matches.Score().Repeated, "keyless POSTs that arrived twice")
	assert.Less(t, matches.Score().Lost, matches.Baseline().Score().Lost+sim.SomeHarm, "percent of calls lost")
}

// middleOfThree plays a harmed world twice more, and returns the median. The
// library's jitter is unseeded, so one play can be harmed by bad luck alone.
func middleOfThree(t *testing.T, first sim.Match) sim.Match {
	plays := sim.Matches{first, first, first}
	plays[1].Own, plays[2].Own = first.World.Play(t, withDefaults), first.World.Play(t, withDefaults)
	slices.SortFunc(plays, func(a, b sim.Match) int { return cmp.Compare(a.Harm(), b.Harm()) })
	return plays[1]
}
