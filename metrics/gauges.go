package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/resilienthttp/resilienthttp/internal/telemetry"
	"github.com/resilienthttp/resilienthttp/transport"
)

var breakerStates = []transport.BreakerState{transport.BreakerClosed, transport.BreakerHalfOpen, transport.BreakerOpen}

// describeReadings returns, by name, the metrics that each scrape reads from the clients' status.
func describeReadings(client prometheus.Labels) map[string]*prometheus.Desc {
	descs := map[string]*prometheus.Desc{}
	add := func(name, help string, labels ...string) {
		descs[name] = prometheus.NewDesc(fullName(name), help, labels, client)
	}
	for _, g := range telemetry.ClientGauges {
		add(g.Name, g.Help)
	}
	for _, g := range telemetry.HostGauges {
		add(g.Name, g.Help, "host")
	}
	for _, m := range telemetry.EndpointCounters {
		add(m.Name+"_total", m.Help, "host", "endpoint")
	}
	add(telemetry.PolicyInfo.Name, telemetry.PolicyInfo.Help, "hash")
	add("breaker_state", "Hosts whose worst breaker is in each state: 0 or 1, unless they share the label.", "host", "state")
	add("endpoint_state", "Endpoints in each state: 0 or 1, unless they share the labels.", "host", "endpoint", "state")
	add("endpoint_in_flight", "Attempts that await an endpoint's response headers.", "host", "endpoint")
	return descs
}

// collectReading sends the metrics of a reading. Each scrape makes its own, so a host or
// an endpoint that is gone leaves no series. The values of those that share a label are added up.
func (c *Collector) collectReading(ch chan<- prometheus.Metric, r *telemetry.Reading) {
	gauge := func(name string, value int, labels ...string) {
		ch <- prometheus.MustNewConstMetric(c.readings[name], prometheus.GaugeValue, float64(value), labels...)
	}
	for _, g := range telemetry.ClientGauges {
		gauge(g.Name, g.Read(&r.Status))
	}
	for hash := range r.PolicyHashes {
		gauge(telemetry.PolicyInfo.Name, 1, hash)
	}
	for label, hosts := range c.reader.ByLabel(r.Hosts) {
		for _, g := range telemetry.HostGauges {
			gauge(g.Name, telemetry.Sum(hosts, g.Read), label)
		}
		for _, state := range breakerStates {
			inState := func(h *transport.HostStatus) int { return telemetry.OneIf(h.WorstBreaker == state) }
			gauge("breaker_state", telemetry.Sum(hosts, inState), label, string(state))
		}
	}
	for l, e := range r.Endpoints {
		gauge("endpoint_state", e.Well, l.Host, l.Endpoint, "well")
		gauge("endpoint_state", e.Resting, l.Host, l.Endpoint, "resting")
		gauge("endpoint_in_flight", e.InFlight, l.Host, l.Endpoint)
		for _, m := range telemetry.EndpointCounters {
			ch <- prometheus.MustNewConstMetric(c.readings[m.Name+"_total"], prometheus.CounterValue, m.Read(e.Totals), l.Host, l.Endpoint)
		}
	}
}
