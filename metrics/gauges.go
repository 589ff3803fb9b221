package metrics

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/resilienthttp/resilienthttp/internal/telemetry"
	"github.com/resilienthttp/resilienthttp/transport"
)

var breakerStates = []transport.BreakerState{transport.BreakerClosed, transport.BreakerHalfOpen, transport.BreakerOpen}

// gauges returns the gauges for a status, by name. Each scrape makes its own, so a host or an
// endpoint that is gone leaves no series. The values of those that share a label are added up.
func (c *Collector) gauges(status *transport.Status) map[string]*prometheus.GaugeVec {
	vectors := map[string]*prometheus.GaugeVec{
		"breaker_state":      c.newGauge("breaker_state", "Breakers in each state: 0 or 1, unless hosts share the label.", "host", "state"),
		"endpoint_state":     c.newGauge("endpoint_state", "Endpoints in each state: 0 or 1, unless they share the labels.", "host", "endpoint", "state"),
		"endpoint_in_flight": c.newGauge("endpoint_in_flight", "Attempts that await an endpoint's response headers.", "host", "endpoint"),
	}
	add := func(name string, value int, labels ...string) {
		vectors[name].WithLabelValues(labels...).Add(float64(value))
	}
	for _, g := range telemetry.ClientGauges {
		vectors[g.Name] = c.newGauge(g.Name, g.Help)
		add(g.Name, g.Read(status))
	}
	for _, g := range telemetry.HostGauges {
		vectors[g.Name] = c.newGauge(g.Name, g.Help, "host")
	}

	// Endpoints get their labels in sorted order, so that the same ones do at each scrape.
	labelled := telemetry.Labels{Most: c.maxEndpoints}
	slices.SortFunc(status.Hosts, func(a, b transport.HostStatus) int { return strings.Compare(a.Host, b.Host) })
	for i := range status.Hosts {
		h := &status.Hosts[i]
		host := c.hosts.Of(h.Host, h.Named)
		for _, g := range telemetry.HostGauges {
			add(g.Name, g.Read(h), host)
		}
		for _, state := range breakerStates {
			add("breaker_state", telemetry.OneIf(h.Breaker == state), host, string(state))
		}
		slices.SortFunc(h.Endpoints, func(a, b transport.EndpointStatus) int { return strings.Compare(a.Endpoint, b.Endpoint) })
		for _, e := range h.Endpoints {
			endpoint := telemetry.Text(e.Endpoint)
			if labelled.Of(host+" "+endpoint, false) == telemetry.Other {
				endpoint = telemetry.Other
			}
			add("endpoint_state", telemetry.OneIf(!e.Resting), host, endpoint, "well")
			add("endpoint_state", telemetry.OneIf(e.Resting), host, endpoint, "resting")
			add("endpoint_in_flight", e.InFlight, host, endpoint)
		}
	}
	return vectors
}

func (c *Collector) newGauge(name, help string, labels ...string) *prometheus.GaugeVec {
	return prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: fullName(name), Help: help, ConstLabels: c.client}, labels)
}
