package otel

import (
	"context"

	"go.opentelemetry.io/otel/metric"

	"github.com/resilienthttp/resilienthttp/internal/telemetry"
	"github.com/resilienthttp/resilienthttp/transport"
)

// hostGauges adds two to the shared list, in place of Prometheus's breaker_state and endpoint_state.
var hostGauges = append([]telemetry.Gauge[transport.HostStatus]{
	{Name: "breakers.open", Help: "Breakers that are open or half-open.", Read: func(h *transport.HostStatus) int {
		return telemetry.OneIf(h.Breaker != transport.BreakerClosed)
	}},
	{Name: "endpoints.resting", Help: "Endpoints that are avoided.", Read: func(h *transport.HostStatus) (n int) {
		for _, e := range h.Endpoints {
			n += telemetry.OneIf(e.Resting)
		}
		return n
	}},
}, telemetry.HostGauges...)

// registerGauges has each collection read the clients' status. Values that can be added are
// up-down counters: the SDK sums those over Observers, where of a gauge it keeps only the last.
func (m *meters) registerGauges(meter metric.Meter) {
	gauges := map[string]metric.Int64Observable{}
	var all []metric.Observable
	add := func(name, help string) {
		if name == "degradation.level" {
			gauges[name] = handled(meter.Int64ObservableGauge(prefix+name, metric.WithDescription(help)))
		} else {
			gauges[name] = handled(meter.Int64ObservableUpDownCounter(prefix+name, metric.WithDescription(help)))
		}
		all = append(all, gauges[name])
	}
	for _, g := range telemetry.ClientGauges {
		add(g.Name, g.Help)
	}
	for _, g := range hostGauges {
		add(g.Name, g.Help)
	}
	handled(meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		clients := m.clients.Read()
		if len(clients) == 0 {
			return nil // its level of 0 would replace that of another Observer
		}
		status := telemetry.Sum(clients)
		for _, g := range telemetry.ClientGauges {
			o.ObserveInt64(gauges[g.Name], int64(g.Read(&status)))
		}
		for _, g := range hostGauges {
			sums := map[string]int{}
			for i, h := range status.Hosts {
				sums[m.hosts.Of(h.Host, h.Named)] += g.Read(&status.Hosts[i])
			}
			for host, sum := range sums {
				o.ObserveInt64(gauges[g.Name], int64(sum), metric.WithAttributes(serverAttributes(host, 0)...))
			}
		}
		return nil
	}, all...))
}
