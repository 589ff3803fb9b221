package sim_test

import (
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/sim"
)

var (
	firstSeed = flag.Int("seed", 1, "the first seed that TestListWorlds plays")
	seedCount = flag.Int("worlds", 0, "how many seeds TestListWorlds plays")
	onlyKind  = flag.String("kind", "", "play only the worlds whose kind contains this")
	listAll   = flag.Bool("all", false, "list every world, harmed or not")
)

func withDefaults(base http.RoundTripper) http.RoundTripper {
	return resilienthttp.New(base, resilienthttp.WithDefault(func(p *resilienthttp.Policy) { p.Balance.Endpoints = sim.Endpoints(base) }))
}

func describe(m sim.Match) string {
	return fmt.Sprintf("net/http %.1f%% in %.0f ms, ours %.1f%% in %.0f ms, load in the fault %.2f: %v",
		m.Plain.Answered, m.Plain.Wait, m.Own.Answered, m.Own.Wait, m.Own.FaultLoad, m.World)
}

// TestListWorlds plays the defaults in a range of seeds, and lists the harmed
// worlds. It fails if their share is over the target, 6 in 300, rounded down.
//
//	go test ./internal/sim -v -run ListWorlds -seed 1001 -worlds 300
func TestListWorlds(t *testing.T) {
	if *seedCount == 0 {
		t.Skip("needs -worlds")
	}
	worlds := slices.DeleteFunc(sim.DrawRange(*firstSeed, *seedCount), func(w sim.DrawnWorld) bool {
		return !strings.Contains(string(w.Kind), *onlyKind)
	})
	matches := sim.PlayAll(t, worlds, withDefaults)[0]
	for _, m := range matches {
		if *listAll || len(matches) == 1 || m.Harm() > sim.SomeHarm {
			fmt.Println(describe(m))
		}
	}
	summarize := func(name string, s sim.Score) {
		fmt.Printf("%-8s lost %.1f%%, harmed %d, gravely %d, outage load %.2f, hang wait %.2f, slowdown %.2f, fleet load %.2f, fleet answered %.1f%%\n",
			name, s.Lost, s.Harmed, s.Grave, s.OutageLoad, s.HangWait, s.Slowdown, s.FleetLoad, s.FleetAnswered)
	}
	summarize("net/http", matches.Baseline().Score())
	summarize("ours", matches.Score())
	assert.LessOrEqual(t, matches.Score().Harmed, len(worlds)*6/300, "harmed worlds")
}
