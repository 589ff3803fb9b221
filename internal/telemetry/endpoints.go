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

// add adds the present state of other to e, and what the totals of other have gained since
// before. A total that has fallen, because its endpoint was made anew, adds nothing.
func (e *Endpoint) add(other Endpoint, before Totals) {
	e.Well += other.Well
	e.Resting += other.Resting
	e.InFlight += other.InFlight
	e.attempts += max(other.attempts-before.attempts, 0)
	e.failures += max(other.failures-before.failures, 0)
	e.answers += max(other.answers-before.answers, 0)
	e.answerTime += max(other.answerTime-before.answerTime, 0)
}

// listing is an endpoint of one client's host, by its real names and by the labels that it has if there is room.
type listing struct {
	client         int64
	host, endpoint string
	labels         EndpointLabels
}

// list returns the endpoints of the clients. A host's routes and ports may list the same one, and are added up.
func (r *Reader) list(clients []snapshot) map[listing]Endpoint {
	all := map[listing]Endpoint{}
	for _, client := range clients {
		for _, h := range client.Hosts {
			for _, e := range h.Endpoints {
				key := listing{client.id, h.Host, e.Endpoint, EndpointLabels{r.Hosts.Of(h.Host, h.Named), Text(e.Endpoint)}}
				sum := all[key]
				sum.add(figuresOf(e), Totals{})
				all[key] = sum
			}
		}
	}
	return all
}

func figuresOf(s transport.EndpointStatus) Endpoint {
	return Endpoint{OneIf(!s.Resting), OneIf(s.Resting), s.InFlight, Totals{s.Attempts, s.Failures, s.Answers, s.AnswerTime}}
}

// fold returns the series for the endpoints that are listed now, and remembers both.
//
// A sum of the endpoints' own totals would fall when one of them left, and Prometheus would take
// that for a restart. So each series adds up what its endpoints have gained since the last read.
func (r *Reader) fold(now map[listing]Endpoint) map[EndpointLabels]Endpoint {
	isNew := func(l listing) int {
		_, known := r.series[l.labels]
		return OneIf(!known)
	}
	inTurn := slices.SortedFunc(maps.Keys(now), func(a, b listing) int { // an endpoint that has a label keeps it
		return cmp.Or(isNew(a)-isNew(b), cmp.Compare(a.labels.Host, b.labels.Host), cmp.Compare(a.labels.Endpoint, b.labels.Endpoint))
	})
	series := map[EndpointLabels]Endpoint{}
	for _, l := range inTurn {
		labels := l.labels
		if _, labelled := series[labels]; !labelled && len(series) >= r.MaxEndpoints {
			labels.Endpoint = Other // which does not count against MaxEndpoints, since that has been reached
		}
		sum, begun := series[labels]
		if !begun {
			sum.Totals = r.series[labels].Totals
		}
		sum.add(now[l], r.listed[l].Totals)
		series[labels] = sum
	}
	r.listed, r.series = now, series
	return series
}
