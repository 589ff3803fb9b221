package telemetry

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/resilienthttp/resilienthttp/transport"
)

// endpointLabels names the series of an endpoint, or of all those of a host that share [Other].
type endpointLabels struct{ host, endpoint string }

// endpoint is the figures of the endpoints that share labels.
type endpoint struct {
	well, resting, inFlight int
	totals
}

// totals never go down while their labels are in use, whichever endpoints and clients come and go.
type totals struct {
	attempts, failures, answers int
	answerTime                  time.Duration
}

// add adds the present state of other to e, and what the totals of other have gained since
// before. A total that has fallen, because its endpoint was made anew, adds nothing.
func (e *endpoint) add(other endpoint, before totals) {
	e.well += other.well
	e.resting += other.resting
	e.inFlight += other.inFlight
	e.attempts += max(other.attempts-before.attempts, 0)
	e.failures += max(other.failures-before.failures, 0)
	e.answers += max(other.answers-before.answers, 0)
	e.answerTime += max(other.answerTime-before.answerTime, 0)
}

// listing is an endpoint of one client's host, by its real names and by the labels that it has if there is room.
type listing struct {
	client         int64
	host, endpoint string
	labels         endpointLabels
}

// list returns the endpoints of the clients. A host's routes and ports may list the same one, and are added up.
func (r *Reader) list(clients []snapshot) map[listing]endpoint {
	all := map[listing]endpoint{}
	for _, client := range clients {
		for _, h := range client.Hosts {
			for _, e := range h.Endpoints {
				key := listing{client.id, h.Host, e.Endpoint, endpointLabels{r.Hosts.Of(h.Host, h.Named), Text(e.Endpoint)}}
				sum := all[key]
				sum.add(figuresOf(e), totals{})
				all[key] = sum
			}
		}
	}
	return all
}

func figuresOf(s transport.EndpointStatus) endpoint {
	return endpoint{OneIf(!s.Resting), OneIf(s.Resting), s.InFlight, totals{s.Attempts, s.Failures, s.Answers, s.AnswerTime}}
}

// fold returns the series for the endpoints that are listed now, and remembers both.
//
// A sum of the endpoints' own totals would fall when one of them left, and Prometheus would take
// that for a restart. So each series adds up what its endpoints have gained since the last read.
func (r *Reader) fold(now map[listing]endpoint) map[endpointLabels]endpoint {
	isNew := func(l listing) int {
		_, known := r.series[l.labels]
		return OneIf(!known)
	}
	inTurn := slices.SortedFunc(maps.Keys(now), func(a, b listing) int { // an endpoint that has a label keeps it
		return cmp.Or(isNew(a)-isNew(b), cmp.Compare(a.labels.host, b.labels.host), cmp.Compare(a.labels.endpoint, b.labels.endpoint))
	})
	series := map[endpointLabels]endpoint{}
	for _, l := range inTurn {
		labels := l.labels
		if _, labelled := series[labels]; !labelled && len(series) >= r.MaxEndpoints {
			labels.endpoint = Other // which does not count against MaxEndpoints, since that has been reached
		}
		sum, begun := series[labels]
		if !begun {
			sum.totals = r.series[labels].totals
		}
		sum.add(now[l], r.listed[l].totals)
		series[labels] = sum
	}
	r.listed, r.series = now, series
	return series
}
