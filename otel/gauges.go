package otel

import (
	"context"

	"go.opentelemetry.io/otel/metric"

	"github.com/resilienthttp/resilienthttp/transport"
)

// hostGauges is what is read from each host at a collection. Hosts that share their attributes are added up.
var hostGauges = [...]struct {
	name, about string
	read        func(*transport.HostStatus) int
}{
	{"calls.in_flight", "Calls that hold a bulkhead slot.", func(h *transport.HostStatus) int { return h.InFlight }},
	{"calls.queued", "Calls that wait for a bulkhead slot.", func(h *transport.HostStatus) int { return h.Queued }},
	{"bulkhead.slots", "The bulkhead's present limit.", func(h *transport.HostStatus) int { return h.Slots }},
	{"breakers.open", "Breakers that are open or half-open.", func(h *transport.HostStatus) int {
		if h.Breaker == transport.BreakerClosed {
			return 0
		}
		return 1
	}},
	{"endpoints.resting", "Endpoints that are avoided.", func(h *transport.HostStatus) (n int) {
		for _, e := range h.Endpoints {
			if e.Resting {
				n++
			}
		}
		return n
	}},
}

func (m *meters) registerGauges(meter metric.Meter) {
	var all []metric.Observable
	gauge := func(name, about, unit string) metric.Int64ObservableGauge {
		g := handled(meter.Int64ObservableGauge("resilienthttp."+name, metric.WithDescription(about), metric.WithUnit(unit)))
		all = append(all, g)
		return g
	}
	level := gauge("degradation.level", "0 is NORMAL, 1 DEGRADED, 2 MINIMAL and 3 MAINTENANCE.", "")
	cacheSize, cacheEntries := gauge("cache.size", "Size of the stale cache.", "By"), gauge("cache.entries", "Answers in the stale cache.", "")
	var byHost [len(hostGauges)]metric.Int64ObservableGauge
	for i, spec := range hostGauges {
		byHost[i] = gauge(spec.name, spec.about, "")
	}
	handled(meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		status := m.clients.Status()
		o.ObserveInt64(level, int64(status.Level))
		o.ObserveInt64(cacheSize, int64(status.CacheBytes))
		o.ObserveInt64(cacheEntries, int64(status.CacheEntries))
		for server, sums := range m.sumByServer(status.Hosts) {
			for i, sum := range sums {
				o.ObserveInt64(byHost[i], int64(sum), metric.WithAttributes(serverAttributes(server.name, server.port)...))
			}
		}
		return nil
	}, all...))
}

type server struct {
	name string
	port int
}

func (m *meters) sumByServer(hosts []transport.HostStatus) map[server][len(hostGauges)]int {
	sums := map[server][len(hostGauges)]int{}
	for _, h := range hosts {
		var key server
		key.name, key.port = m.server(h.Host, h.Named)
		sum := sums[key]
		for i, spec := range hostGauges {
			sum[i] += spec.read(&h)
		}
		sums[key] = sum
	}
	return sums
}
