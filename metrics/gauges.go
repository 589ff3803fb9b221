package metrics

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/resilienthttp/resilienthttp/internal/telemetry"
	"github.com/resilienthttp/resilienthttp/transport"
)

var breakerStates = [...]transport.BreakerState{transport.BreakerClosed, transport.BreakerHalfOpen, transport.BreakerOpen}

// gauges describes, by name, the metrics that each scrape reads from the clients' status.
type gauges map[string]*prometheus.Desc

func newGauges(client prometheus.Labels) gauges {
	g := gauges{}
	add := func(name, help string, labels ...string) {
		g[name] = prometheus.NewDesc(fullName(name), help, labels, client)
	}
	for _, m := range telemetry.ClientGauges {
		add(m.Name, m.Help)
	}
	for _, m := range telemetry.HostGauges {
		add(m.Name, m.Help, "host")
	}
	add("breaker_state", "Breakers in each state: 0 or 1, unless hosts share the label.", "host", "state")
	add("endpoint_state", "Endpoints in each state: 0 or 1, unless they share the labels.", "host", "endpoint", "state")
	add("endpoint_in_flight", "Attempts that await an endpoint's response headers.", "host", "endpoint")
	return g
}

// metric copies labels, which lets a caller keep its own on the stack.
func (g gauges) metric(name string, value int, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(g[name], prometheus.GaugeValue, float64(value), slices.Clone(labels)...)
}

// reading is a gauge as the previous scrape found it. Most gauges seldom change, and
// a new metric takes ten allocations, so a scrape sends the old one again if it can.
type reading struct {
	value  int
	metric prometheus.Metric
}

// collectHost sends the gauges of h, summed over the hosts that share its label.
func (g gauges) collectHost(ch chan<- prometheus.Metric, h *host, hosts []*transport.HostStatus) {
	send := func(r *reading, name string, value int, labels ...string) {
		if r.metric == nil || r.value != value {
			*r = reading{value, g.metric(name, value, labels...)}
		}
		ch <- r.metric
	}
	for i, m := range telemetry.HostGauges {
		send(&h.load[i], m.Name, m.Sum(hosts), h.label)
	}
	for i, state := range breakerStates {
		n := 0
		for _, status := range hosts {
			if status.Breaker == state {
				n++
			}
		}
		send(&h.breakers[i], "breaker_state", n, h.label, string(state))
	}
}

// collectEndpoints sends the gauges of the endpoints of the hosts that share a label. It gives
// at most room endpoints a label of their own, and returns how much room is left. Labels are
// given anew at each scrape, so that replicas that have been replaced do not use them up.
func (g gauges) collectEndpoints(ch chan<- prometheus.Metric, label string, hosts []*transport.HostStatus, room int) int {
	var all []transport.EndpointStatus
	for _, h := range hosts {
		all = append(all, h.Endpoints...)
	}
	slices.SortFunc(all, func(a, b transport.EndpointStatus) int { return strings.Compare(a.Endpoint, b.Endpoint) })
	byLabel := map[string]struct{ well, resting, inFlight int }{}
	for _, e := range all {
		name := strings.ToValidUTF8(e.Endpoint, "\uFFFD")
		if _, labelled := byLabel[name]; !labelled && room > 0 {
			room--
		} else if !labelled {
			name = telemetry.Other
		}
		sum := byLabel[name]
		if sum.inFlight += e.InFlight; e.Resting {
			sum.resting++
		} else {
			sum.well++
		}
		byLabel[name] = sum
	}
	for name, sum := range byLabel {
		ch <- g.metric("endpoint_state", sum.well, label, name, "well")
		ch <- g.metric("endpoint_state", sum.resting, label, name, "resting")
		ch <- g.metric("endpoint_in_flight", sum.inFlight, label, name)
	}
	return room
}
