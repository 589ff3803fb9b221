package telemetry

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/resilienthttp/resilienthttp/transport"
)

// EndpointLabels names the series of an endpoint, or of all those of a host that share [Other].
type EndpointLabels struct{ Host, Endpoint string }

// Endpoint is the figures of the endpoints that share labels.
type Endpoint struct {
	Well, Resting, InFlight int
	Totals
}

// Totals never go down while their labels are in use, whichever endpoints and clients come and go.
type Totals struct {
	attempts, failures, answers int
	answerTime                  time.Duration
}

// EndpointCounters is what is read from Totals.
var EndpointCounters = []struct {
	Name, Help string
	Read       func(Totals) float64
}{
	{"endpoint.attempts", "Attempts that have ended.", func(t Totals) float64 { return float64(t.attempts) }},
	{"endpoint.failures", "Attempts that failed or were throttled, and bodies that broke.", func(t Totals) float64 { return float64(t.failures) }},
	{"endpoint.answers", "Responses that were no failure.", func(t Totals) float64 { return float64(t.answers) }},
	{"endpoint.answer.seconds", "Time that those responses took, up to their headers.", func(t Totals) float64 { return t.answerTime.Seconds() }},
}

// grow adds what other totals have gained from before to now. If those have begun again, it adds nothing.
func (t *Totals) grow(before, now Totals) {
	t.attempts += max(now.attempts-before.attempts, 0)
	t.failures += max(now.failures-before.failures, 0)
	t.answers += max(now.answers-before.answers, 0)
	t.answerTime += max(now.answerTime-before.answerTime, 0)
}

// listing is an endpoint of one client's host. Its names are not folded.
type listing struct {
	client         int64
	host, endpoint string
}

// listed is a listing's figures, with the labels that it would like.
type listed struct {
	Endpoint
	listing listing
	labels  EndpointLabels
}

// list returns the endpoints of the clients. A host's routes and ports may list the same one, and are added up.
func (r *Reader) list(clients []snapshot) map[listing]listed {
	all := map[listing]listed{}
	for _, client := range clients {
		for _, h := range client.Hosts {
			for _, e := range h.Endpoints {
				key := listing{client.id, h.Host, e.Endpoint}
				l := all[key]
				l.listing, l.labels = key, EndpointLabels{r.Hosts.Of(h.Host, h.Named), Text(e.Endpoint)}
				l.add(e)
				all[key] = l
			}
		}
	}
	return all
}

func (e *Endpoint) add(s transport.EndpointStatus) {
	e.Well += OneIf(!s.Resting)
	e.Resting += OneIf(s.Resting)
	e.InFlight += s.InFlight
	e.grow(Totals{}, Totals{s.Attempts, s.Failures, s.Answers, s.AnswerTime})
}

// fold returns the series for the endpoints that are listed now, and remembers both.
//
// A sum of the endpoints' own totals would fall when one of them left, and Prometheus would take
// that for a restart. So each series adds up what its endpoints have gained since the last read.
func (r *Reader) fold(now map[listing]listed) map[EndpointLabels]Endpoint {
	isNew := func(l listed) int {
		_, known := r.series[l.labels]
		return OneIf(!known)
	}
	inTurn := slices.SortedFunc(maps.Values(now), func(a, b listed) int { // an endpoint that has a label keeps it
		return cmp.Or(isNew(a)-isNew(b), cmp.Compare(a.labels.Host, b.labels.Host), cmp.Compare(a.labels.Endpoint, b.labels.Endpoint))
	})
	series := map[EndpointLabels]Endpoint{}
	for _, l := range inTurn {
		// Other is first used once there is no room, so it takes none.
		if _, labelled := series[l.labels]; !labelled && len(series) >= r.MaxEndpoints {
			l.labels.Endpoint = Other
		}
		sum, begun := series[l.labels]
		if !begun {
			sum.Totals = r.series[l.labels].Totals
		}
		sum.Well += l.Well
		sum.Resting += l.Resting
		sum.InFlight += l.InFlight
		sum.grow(r.listed[l.listing].Totals, l.Totals)
		series[l.labels] = sum
	}
	r.listed, r.series = now, series
	return series
}
