package bench

import (
	"flag"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"sync"
	"testing"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/bench/systems"
	"github.com/resilienthttp/resilienthttp/internal/sim"
	fake "github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

var (
	firstSystem = flag.Uint64("first", 201, "the first seed of the whole systems")
	systemCount = flag.Int("n", 20, "the number of whole systems of each kind")

	reportSystems = flag.Bool("systems", false, "play the whole systems, and print the full report")
	reportKinds   = flag.String("kind", "", "with -systems, the kinds to play, as a regular expression for the start of their names")
	reportClients = flag.String("clients", "retryablehttp|failsafe", "with -systems, who plays beside net/http and resilienthttp, as a regular expression")
	reportEvery   = flag.Bool("list", false, "with -systems, print every world, and not only those in which we do harm")
	reportWhy     = flag.Bool("why", false, "with -systems, play each printed world again, and count what our layers did")
)

var (
	systemPeers = []systems.Client{{Name: "retryablehttp", Wrap: retryablePassthrough}, {Name: "failsafe", Wrap: perHost(failsafe)}}

	// oneLayerOff shows which layer a result comes from.
	oneLayerOff = []systems.Client{
		{Name: "no-retry", Wrap: ours(func(p *resilienthttp.Policy) { p.Retry.Disabled = true })},
		{Name: "no-breaker", Wrap: ours(func(p *resilienthttp.Policy) { p.Breaker.Disabled = true })},
		{Name: "no-bulkhead", Wrap: ours(func(p *resilienthttp.Policy) { p.Bulkhead.Disabled = true })},
	}
)

// retryablePassthrough is retryable, but returns its last response, so that a caller still sees Retry-After.
func retryablePassthrough(base http.RoundTripper) http.RoundTripper {
	rt := retryable(base).(*retryablehttp.RoundTripper)
	rt.Client.ErrorHandler = retryablehttp.PassthroughErrorHandler
	return rt
}

// perHost gives each host a stack of its own, so that one host's breaker does not refuse calls to another.
func perHost(wrap sim.Contender) sim.Contender {
	return func(base http.RoundTripper) http.RoundTripper {
		var stacks sync.Map
		return fake.Func(func(req *http.Request) (*http.Response, error) {
			own, known := stacks.Load(req.URL.Host)
			if !known {
				own, _ = stacks.LoadOrStore(req.URL.Host, wrap(base))
			}
			return own.(http.RoundTripper).RoundTrip(req)
		})
	}
}

func TestSystemsReport(t *testing.T) {
	if !*reportSystems {
		t.Skip("takes minutes; add -systems")
	}
	kinds, err := regexp.Compile("^(" + *reportKinds + ")")
	require.NoError(t, err)
	wanted, err := regexp.Compile(*reportClients)
	require.NoError(t, err)
	others := slices.DeleteFunc(slices.Concat(systemPeers, oneLayerOff), func(c systems.Client) bool { return !wanted.MatchString(c.Name) })

	run := systems.Play(t, systems.Draw{First: *firstSystem, Count: *systemCount, Kinds: kinds}, others...)
	run.PrintWorlds(t, *reportEvery, *reportWhy)
	run.PrintScores()
	if run.Judged().Worlds() > 0 {
		fmt.Printf("\n%s", verdictTable(run))
	}
}

// playedSystems is kept, so that both tables show the same run.
var playedSystems *systems.Run

func playSystems(t *testing.T) *systems.Run {
	if playedSystems == nil {
		others := systemPeers
		if *oursOnly {
			others = nil
		}
		playedSystems = systems.Play(t, systems.Draw{First: *firstSystem, Count: *systemCount}, others...)
	}
	return playedSystems
}

func clientNames(run *systems.Run) (names []string) {
	for _, c := range run.Clients {
		names = append(names, c.Name)
	}
	return names
}

// systemsTable gives each client's figures, and holds ours to the targets.
func systemsTable(t *testing.T, tab *table) { *tab = *verdictTable(playSystems(t)) }

func verdictTable(run *systems.Run) *table {
	title := fmt.Sprintf("%d systems, from seed %d, without `%s`", run.Judged().Worlds(), *firstSystem, systems.Unjudged)
	tab := &table{head: slices.Concat([]string{title}, clientNames(run), []string{"Target", "Result"})}
	for _, figure := range run.Verdict() {
		row, bound := []string{figure.Name}, "≤ "
		for _, value := range figure.Values {
			row = append(row, format(figure.Unit, value))
		}
		if figure.AtLeast {
			bound = "≥ "
		}
		tab.add(append(row, bound+format(figure.Unit, figure.Target), verdict(figure.Met()))...)
	}
	return tab
}

// systemKindsTable gives the end users served in each kind of system, and in brackets the harmed systems.
func systemKindsTable(t *testing.T, tab *table) {
	run := playSystems(t)
	tab.head = slices.Concat([]string{"Kind"}, clientNames(run))
	for _, kind := range run.Kinds {
		row := []string{kind.Name, format(sim.Percent, kind.Score(run.Clients[0]).Served)}
		for _, c := range run.Clients[1:] {
			s := kind.Score(c)
			row = append(row, fmt.Sprintf("%s (%d)", format(sim.Percent, s.Served), s.Harmed))
		}
		tab.add(row...)
	}
}
