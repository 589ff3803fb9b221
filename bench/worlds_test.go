package bench

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/sim"
	fake "github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

var (
	firstSeed  = flag.Int("seed", 5001, "the first seed of the drawn worlds; the library's tests use those from 1")
	worldCount = flag.Int("worlds", 300, "how many worlds to draw")
)

// retryableSafely is retryable, but resends a POST with no key only after a refused
// dial. Otherwise it would save calls by repeating writes that may have taken effect.
func retryableSafely(base http.RoundTripper) http.RoundTripper {
	usual, careful := retryable(base), retryable(base).(*retryablehttp.RoundTripper)
	careful.Client.CheckRetry = func(ctx context.Context, resp *http.Response, err error) (bool, error) {
		if !errors.Is(err, syscall.ECONNREFUSED) {
			return false, nil
		}
		return retryablehttp.DefaultRetryPolicy(ctx, resp, err)
	}
	return fake.Func(func(req *http.Request) (*http.Response, error) {
		if req.Method == http.MethodPost && req.Header.Get("Idempotency-Key") == "" {
			return careful.RoundTrip(req)
		}
		return usual.RoundTrip(req)
	})
}

// A tournament is the matches of every contender in the same worlds. The first
// contender is net/http, and the last two are ours: with its defaults, and with patience.
type tournament struct {
	names   []string
	matches []sim.Matches
}

// played is kept, so that both tables and the chart show the same run.
var played *tournament

func playWorlds(t *testing.T) *tournament {
	if played != nil {
		return played
	}
	balanced := func(c contender, edits ...func(*resilienthttp.Policy)) contender {
		return contender{c.name, func(base http.RoundTripper) http.RoundTripper {
			list := func(p *resilienthttp.Policy) { p.Balance.Endpoints = sim.Endpoints(base) }
			return ours(append(edits, list)...)(base)
		}}
	}
	others := []contender{balanced(defaults), balanced(patient, patience)}
	if !*oursOnly {
		others = append([]contender{{"retryablehttp", retryableSafely}, {"failsafe", failsafe}, {"failsafe tuned", failsafeTuned}}, others...)
	}
	var wraps []sim.Contender
	for _, c := range others {
		wraps = append(wraps, c.wrap)
	}
	matches := sim.PlayAll(t, sim.DrawRange(*firstSeed, *worldCount), wraps...)
	played = &tournament{slices.Insert(names(others), 0, plain.name), slices.Insert(matches, 0, matches[0].Baseline())}
	return played
}

func (tour *tournament) ours() sim.Matches { return tour.matches[len(tour.matches)-2] }

// worldsTable gives each contender's score, and holds ours to the targets.
func worldsTable(t *testing.T, tab *table) {
	tour := playWorlds(t)
	var scores []sim.Score
	for _, matches := range tour.matches {
		scores = append(scores, matches.Score())
	}
	// The second contender is retryablehttp, unless the peers are left out.
	plain, peer, n := scores[0], scores[1], float64(*worldCount)
	ours, waiting := scores[len(scores)-2], scores[len(scores)-1]
	tab.head = slices.Concat([]string{fmt.Sprintf("%d worlds, from seed %d", *worldCount, *firstSeed)}, tour.names, []string{"Target", "Result"})

	// A row has no target, or one for the defaults, or also one for patience.
	row := func(name string, unit sim.Unit, figure func(sim.Score) float64, bound string, targets ...float64) {
		cells := []string{name}
		for _, s := range scores {
			cells = append(cells, format(unit, figure(s)))
		}
		if *oursOnly || math.IsNaN(figure(ours)) || len(targets) == 0 {
			tab.add(append(cells, "", "")...)
			return
		}
		var texts []string
		met := true
		for i, target := range targets {
			got := figure([]sim.Score{ours, waiting}[i])
			met = met && (got == target || got < target == (bound == "≤"))
			texts = append(texts, format(unit, target))
		}
		tab.add(append(cells, bound+" "+strings.Join(texts, "; "), verdict(met))...)
	}
	row("Calls lost", sim.Percent, func(s sim.Score) float64 { return s.Lost }, "≤", 0.9*plain.Lost, 0.85*peer.Lost)
	row("Worlds over 2 points worse than net/http", sim.Count, func(s sim.Score) float64 { return float64(s.Harmed) }, "≤", n*6/300)
	row("Worlds over 10 points worse", sim.Count, func(s sim.Score) float64 { return float64(s.Grave) }, "≤", n*2/300)
	row("Requests a call in a long outage", sim.Ratio, func(s sim.Score) float64 { return s.OutageLoad }, "≤", peer.OutageLoad/3, peer.OutageLoad/2)
	row("Wait in a long hang, against net/http", sim.Ratio, func(s sim.Score) float64 { return s.HangWait }, "")
	row("Wait where net/http answers all, against it (95th percentile)", sim.Ratio, func(s sim.Score) float64 { return s.Slowdown }, "≤", 1.05)
	row("100 processes: requests a call in the overload (worst world)", sim.Ratio, func(s sim.Score) float64 { return s.FleetLoad }, "≤", sim.MostFleetLoad)
	row("100 processes: calls answered in the overload", sim.Percent, func(s sim.Score) float64 { return s.FleetAnswered }, "≥", plain.FleetAnswered-sim.SomeHarm)
	row("Keyless POSTs that arrived twice", sim.Count, func(s sim.Score) float64 { return float64(s.Repeated) }, "≤", 0)

	if *write {
		drawWorlds(t, tour.ours())
	}
}

// kindsTable gives the calls lost in each kind of world, and in brackets the harmed worlds.
func kindsTable(t *testing.T, tab *table) {
	tour := playWorlds(t)
	tab.head = slices.Concat([]string{"Kind", "Worlds"}, tour.names)
	for _, kind := range sim.WorldKinds() {
		row := []string{string(kind), fmt.Sprint(len(tour.ours().Of(kind)))}
		for i, matches := range tour.matches {
			s := matches.Of(kind).Score()
			cell := format(sim.Percent, s.Lost)
			if i > 0 { // net/http is the measure of harm
				cell += fmt.Sprintf(" (%d)", s.Harmed)
			}
			row = append(row, cell)
		}
		tab.add(row...)
	}
}

func TestRetryableSafelyResendsOnlyWhatIsSafe(t *testing.T) {
	for _, c := range []struct {
		name, method, key string
		failure           fake.Func
		sent              int
	}{
		{"a GET is resent", http.MethodGet, "", fake.Status(503), 2},
		{"a keyed POST is resent", http.MethodPost, "k", fake.Status(503), 2},
		{"a keyless POST that never left is resent", http.MethodPost, "", fake.Fail(syscall.ECONNREFUSED), 2},
		{"a keyless POST that was answered is sent once", http.MethodPost, "", fake.Status(503), 1},
		{"a keyless POST that was reset is sent once", http.MethodPost, "", fake.Reset(), 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				host := fake.NewHost(c.failure, fake.Status(200))
				fake.Do(retryableSafely(host), fake.Request(t.Context(), c.method, fake.URL, "", "Idempotency-Key", c.key))
				assert.Equal(t, c.sent, host.Count())
			})
		})
	}
}
