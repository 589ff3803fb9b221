package otel

import (
	"context"

	"go.opentelemetry.io/otel/metric"

	"github.com/resilienthttp/resilienthttp/internal/telemetry"
	"github.com/resilienthttp/resilienthttp/transport"
)

// hostGauges adds two to the shared list, in place of Prometheus's breaker_state and endpoint_state.
var hostGauges = append([]telemetry.Gauge[transport.HostStatus]{
	{Name: "breakers.open", Help: "Hosts with a breaker that is open or half-open.", Read: func(h *transport.HostStatus) int {
		return telemetry.OneIf(h.WorstBreaker != transport.BreakerClosed)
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
		if name == "degradation.level" || name == telemetry.PolicyInfo.Name {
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
	add(telemetry.PolicyInfo.Name, telemetry.PolicyInfo.Help)
	counters := map[string]metric.Float64Observable{}
	for _, c := range telemetry.EndpointCounters {
		counters[c.Name] = handled(meter.Float64ObservableCounter(prefix+c.Name, metric.WithDescription(c.Help)))
		all = append(all, counters[c.Name])
	}
	handled(meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		r := m.reader.Read()
		if r.Clients == 0 {
			return nil // its level of 0 would replace that of another Observer
		}
		for _, g := range telemetry.ClientGauges {
			o.ObserveInt64(gauges[g.Name], int64(g.Read(&r.Status)))
		}
		for hash := range r.PolicyHashes {
			o.ObserveInt64(gauges[telemetry.PolicyInfo.Name], 1, metric.WithAttributes(hashKey.String(hash)))
		}
		for label, hosts := range m.reader.ByLabel(r.Hosts) {
			attrs := metric.WithAttributes(serverAttributes(label, 0)...)
			for _, g := range hostGauges {
				o.ObserveInt64(gauges[g.Name], int64(telemetry.Sum(hosts, g.Read)), attrs)
			}
		}
		for l, e := range r.Endpoints {
			attrs := metric.WithAttributes(append(serverAttributes(l.Host, 0), endpointKey.String(l.Endpoint))...)
			for _, c := range telemetry.EndpointCounters {
				o.ObserveFloat64(counters[c.Name], c.Read(e.Totals), attrs)
			}
		}
		return nil
	}, all...))
}
