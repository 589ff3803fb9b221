package systems

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/transport"
)

// PrintWorlds describes the worlds in which resilienthttp does harm, or every world.
// With why, it plays each of them again, and counts what the layers did.
func (r *Run) PrintWorlds(t *testing.T, every, why bool) {
	for _, k := range r.Kinds {
		for i, m := range k.matches {
			if !every && m.harm(ours) <= someHarm {
				continue
			}
			var served []string
			for _, c := range r.Clients {
				o := m.outcomes[c.Name]
				served = append(served, fmt.Sprintf("%s %.0f%% in %.2fs", c.Name, o.served(), o.wait()))
			}
			fmt.Printf("%s %d: %s\n    %s; ids %s\n", k.Name, r.first+uint64(i), strings.Join(served, ", "), m.about, m.urls)
			if why {
				events := newTally()
				play(t, m.world, with(resilienthttp.WithObserver(events)))
				fmt.Print(events)
			}
		}
	}
}

const legend = `
served      percent of end users who got what they came for
harm, worst worlds with over 2 or 10 points fewer served than under net/http, and the most points
wait        mean seconds until a user is served or fails
slowdown    the wait of users whom net/http served too, against theirs
recovery    mean seconds from the end of the trouble until under a third fail; stuck counts worlds that end before that
requests    at the host in trouble, against net/http; work is the time for which its workers were busy
`

// PrintScores prints every figure of each client in each kind.
func (r *Run) PrintScores() {
	fmt.Print(legend)
	fmt.Printf("\n%-15s %-14s %6s %6s %7s %5s %6s %8s %8s %5s %8s %5s\n",
		"", "", "served", "harm>2", "harm>10", "worst", "wait", "slowdown", "recovery", "stuck", "requests", "work")
	for _, k := range append(slices.Clone(r.Kinds), r.all()) {
		title := k.Name
		for _, c := range r.Clients {
			s := k.Score(c)
			fmt.Printf("%-15s %-14s %6.1f %6d %7d %5.0f %6.2f %8.2f %8.1f %5d %8.2f %5.2f\n",
				title, c.Name, s.Served, s.Harmed, s.grave, s.worst, s.wait, s.slowdown, s.recovery, s.stuck, s.requests, s.work)
			title = ""
		}
		if k.hidden != "" {
			fmt.Printf("%-15s (no client is told %s)\n", "", k.hidden)
		}
	}
}

// tally counts the client's waits, retries and refusals, by their reason and rule.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
	waited map[string]time.Duration
}

func newTally() *tally { return &tally{counts: map[string]int{}, waited: map[string]time.Duration{}} }

func (t *tally) Observe(e transport.Event) {
	if e.Kind == transport.KindCall {
		return
	}
	what := strings.TrimSpace(fmt.Sprint(e.Kind, " ", e.Reason, " ", e.Rule.Name))
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[what]++
	if e.Kind == transport.KindWait {
		t.waited[what] += e.Duration
	}
}

func (t *tally) String() string {
	var text strings.Builder
	for _, what := range slices.Sorted(maps.Keys(t.counts)) {
		fmt.Fprintf(&text, "%9d %s", t.counts[what], what)
		if waited := t.waited[what]; waited > 0 {
			fmt.Fprintf(&text, ", %v each", (waited / time.Duration(t.counts[what])).Round(ms))
		}
		text.WriteByte('\n')
	}
	return text.String()
}
