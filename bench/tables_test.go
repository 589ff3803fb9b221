package bench

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/sim"
)

const manual = "../docs/performance.md"

var (
	printTables = flag.Bool("tables", false, "measure and print the tables that -run selects")
	write       = flag.Bool("write", false, "put the tables and the chart in the docs too")
	oursOnly    = flag.Bool("ours", false, "play the scenarios without the peers")
)

// inManual names the tables that have a place in the manual. The others are only printed.
var inManual = []string{"systems", "worlds", "faults", "replicas", "cost", "machine"}

// tables lists all that can be measured. Each row is a subtest.
var tables = []struct {
	name    string
	measure func(*testing.T, *table)
}{
	{"systems", systemsTable},
	{"systems-by-kind", systemKindsTable},
	{"worlds", worldsTable},
	{"worlds-by-kind", kindsTable},
	{"faults", targetTable(isFault, defaults)},
	{"control", targetTable(isFault, controlled)},
	{"harm", targetTable(isHarm, defaults, controlled)},
	{"rate-5", settingTable(sim.Setting{Load: 5.0 / 200, Slowness: 1})},
	{"rate-2000", settingTable(sim.Setting{Load: 10, Slowness: 1})},
	{"slower", settingTable(sim.Setting{Load: 1, Slowness: 10})},
	{"replicas", replicasTable(replicaSetting{ReplicaRun: sim.ReplicaRun{Replicas: 5, PerSecond: 300, Length: 10 * time.Second}, unbalanced: true})},
	{"replicas-2", replicasTable(replicaSetting{ReplicaRun: sim.ReplicaRun{Replicas: 2, PerSecond: 300, Length: 6 * time.Second}})},
	{"replicas-50", replicasTable(replicaSetting{ReplicaRun: sim.ReplicaRun{Replicas: 50, PerSecond: 300, Length: 6 * time.Second}})},
	{"replicas-http2", replicasTable(replicaSetting{ReplicaRun: sim.ReplicaRun{Replicas: 5, PerSecond: 300, Length: 6 * time.Second}, http2: true})},
	{"replicas-rate-5", replicasTable(replicaSetting{ReplicaRun: sim.ReplicaRun{Replicas: 5, PerSecond: 5, Length: 20 * time.Second}, together: true})},
	{"cost", costTable},
	{"wide", wideTable},
	{"features", featuresTable},
	{"chores", choresTable},
	{"machine", machineTable},
}

func TestTables(t *testing.T) {
	if !*printTables {
		t.Skip("takes minutes; run make bench")
	}
	for _, spec := range tables {
		var tab table
		t.Run(spec.name, func(t *testing.T) { spec.measure(t, &tab) })
		if len(tab.rows) == 0 {
			continue
		}
		fmt.Printf("\n## %s\n\n%s", spec.name, &tab)
		if *write && !t.Failed() && slices.Contains(inManual, spec.name) {
			before, after := around(t, spec.name)
			require.NoError(t, os.WriteFile(manual, []byte(before+tab.withoutTargets().String()+after), 0o644))
		}
	}
}

func TestManualHasAPlaceForItsTables(t *testing.T) {
	for _, name := range inManual {
		before, after := around(t, name)
		assert.True(t, strings.HasSuffix(before, name+" -->\n") && strings.HasPrefix(after, "<!-- end -->"), name)
	}
}

// around returns the manual's text before and after the named table.
func around(t *testing.T, name string) (before, after string) {
	text, err := os.ReadFile(manual)
	require.NoError(t, err)
	place := regexp.MustCompile(`(?s)<!-- table ` + name + ` -->\n(.*?)<!-- end -->`).FindSubmatchIndex(text)
	require.NotNil(t, place, "%s has no markers for the table %q", manual, name)
	return string(text[:place[2]]), string(text[place[3]:])
}

type table struct {
	head []string
	rows [][]string
}

func (tab *table) add(cells ...string) { tab.rows = append(tab.rows, cells) }

// withoutTargets returns the table as the manual shows it. The targets are the project's own, and say nothing to a user.
func (tab *table) withoutTargets() *table {
	width := slices.Index(tab.head, "Target")
	if width < 0 {
		return tab
	}
	shown := &table{head: tab.head[:width]}
	for _, row := range tab.rows {
		shown.add(row[:width]...)
	}
	return shown
}

// String returns the table as Markdown.
func (tab *table) String() string {
	line := func(cells []string) string { return "| " + strings.Join(cells, " | ") + " |\n" }
	var text strings.Builder
	text.WriteString(line(tab.head) + strings.Repeat("|---", len(tab.head)) + "|\n")
	for _, row := range tab.rows {
		text.WriteString(line(row))
	}
	return text.String()
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}

func machineTable(_ *testing.T, tab *table) {
	cpu := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo") // only Linux has it
	if model := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); model != nil {
		cpu = string(model[1])
	}
	tab.head = []string{"Go", "System", "Processor", "Cores"}
	tab.add(runtime.Version(), runtime.GOOS+"/"+runtime.GOARCH, cpu, fmt.Sprint(runtime.GOMAXPROCS(0)))
}

func TestManualShowsNoTargets(t *testing.T) {
	tab := table{head: []string{"Case", "Figure", "Target", "Result"}, rows: [][]string{{"same", "0.7", "≤ 0.6", verdict(false)}}}
	assert.Equal(t, "| Case | Figure |\n|---|---|\n| same | 0.7 |\n", tab.withoutTargets().String())
}
