package metrics

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/resilienthttp/resilienthttp/transport"
)

// gauges reads the clients' state at each scrape, so it cannot drift as a sum of events could.
type gauges struct {
	breaker, inFlight, queued, slots *prometheus.Desc
	level, cacheBytes, cacheEntries  *prometheus.Desc
	endpointState, endpointInFlight  *prometheus.Desc
	all                              []*prometheus.Desc
	endpoints                        hostLabels
}

func newGauges(client prometheus.Labels, maxEndpoints int) *gauges {
	g := &gauges{endpoints: hostLabels{most: int64(maxEndpoints)}}
	gauge := func(name, help string, labels ...string) *prometheus.Desc {
		desc := prometheus.NewDesc(prefix+name, help, labels, client)
		g.all = append(g.all, desc)
		return desc
	}
	g.breaker = gauge("breaker_state", "Breakers in each state: 0 or 1, unless hosts share the label.", "host", "state")
	g.inFlight = gauge("calls_in_flight", "Calls that hold a bulkhead slot.", "host")
	g.queued = gauge("calls_queued", "Calls that wait for a bulkhead slot.", "host")
	g.slots = gauge("bulkhead_slots", "The bulkhead's present limit.", "host")
	g.endpointState = gauge("endpoint_state", "Endpoints in each state: 0 or 1, unless they share the labels.", "host", "endpoint", "state")
	g.endpointInFlight = gauge("endpoint_in_flight", "Attempts that await an endpoint's response headers.", "host", "endpoint")
	g.level = gauge("degradation_level", "0 is NORMAL, 1 DEGRADED, 2 MINIMAL and 3 MAINTENANCE.")
	g.cacheBytes = gauge("cache_bytes", "Size of the stale cache.")
	g.cacheEntries = gauge("cache_entries", "Answers in the stale cache.")
	return g
}

func (g *gauges) describe(ch chan<- *prometheus.Desc) {
	for _, desc := range g.all {
		ch <- desc
	}
}

// load is the sum of the hosts that share a label.
type load struct {
	breakers                [len(breakerStates)]int
	inFlight, queued, slots int
}

// endpointLoad is the sum of the endpoints that share their labels.
type endpointLoad struct{ well, resting, inFlight int }

func (l endpointLoad) plus(e transport.EndpointStatus) endpointLoad {
	if l.inFlight += e.InFlight; e.Resting {
		l.resting++
	} else {
		l.well++
	}
	return l
}

var breakerStates = [...]transport.BreakerState{transport.BreakerClosed, transport.BreakerHalfOpen, transport.BreakerOpen}

func (g *gauges) collect(ch chan<- prometheus.Metric, status transport.Status, labels *hostLabels) {
	send := func(desc *prometheus.Desc, value int, labels ...string) {
		ch <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	send(g.level, int(status.Level))
	send(g.cacheBytes, status.CacheBytes)
	send(g.cacheEntries, status.CacheEntries)

	loads, endpoints := map[string]load{}, map[[2]string]endpointLoad{}
	for _, h := range status.Hosts {
		label := labels.label(h.Host, h.Named)
		l := loads[label]
		l.breakers[slices.Index(breakerStates[:], h.Breaker)]++
		l.inFlight, l.queued, l.slots = l.inFlight+h.InFlight, l.queued+h.Queued, l.slots+h.Slots
		loads[label] = l
		for _, e := range h.Endpoints {
			key := [2]string{label, g.endpoints.label(e.Endpoint, false)}
			endpoints[key] = endpoints[key].plus(e)
		}
	}
	for key, l := range endpoints {
		send(g.endpointState, l.well, key[0], key[1], "well")
		send(g.endpointState, l.resting, key[0], key[1], "resting")
		send(g.endpointInFlight, l.inFlight, key[0], key[1])
	}
	for host, l := range loads {
		for i, state := range breakerStates {
			send(g.breaker, l.breakers[i], host, string(state))
		}
		send(g.inFlight, l.inFlight, host)
		send(g.queued, l.queued, host)
		send(g.slots, l.slots, host)
	}
}
