package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/resilienthttp/resilienthttp/internal/telemetry"
	"github.com/resilienthttp/resilienthttp/transport"
)

var breakerStates = [...]transport.BreakerState{transport.BreakerClosed, transport.BreakerHalfOpen, transport.BreakerOpen}

// gauges has the description of each metric that is read from the clients' status, by its name.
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

func (g gauges) read(name string, value int, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(g[name], prometheus.GaugeValue, float64(value), labels...)
}

// collectGauges sends the sums over the hosts that share a label.
func (c *Collector) collectGauges(ch chan<- prometheus.Metric, label string, hosts []*transport.HostStatus) {
	type sums struct{ well, resting, inFlight int }
	breakers, endpoints := map[transport.BreakerState]int{}, map[string]sums{}
	for _, h := range hosts {
		breakers[h.Breaker]++
		for _, e := range h.Endpoints {
			name := c.endpoints.Of(e.Endpoint, false)
			sum := endpoints[name]
			if sum.inFlight += e.InFlight; e.Resting {
				sum.resting++
			} else {
				sum.well++
			}
			endpoints[name] = sum
		}
	}
	for _, m := range telemetry.HostGauges {
		ch <- c.gauges.read(m.Name, m.Sum(hosts), label)
	}
	for _, state := range breakerStates {
		ch <- c.gauges.read("breaker_state", breakers[state], label, string(state))
	}
	for name, sum := range endpoints {
		ch <- c.gauges.read("endpoint_state", sum.well, label, name, "well")
		ch <- c.gauges.read("endpoint_state", sum.resting, label, name, "resting")
		ch <- c.gauges.read("endpoint_in_flight", sum.inFlight, label, name)
	}
}
