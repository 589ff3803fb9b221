package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/resilienthttp/resilienthttp/transport"
)

// maxRoutes is how many routes get a label of their own. Reloads could otherwise add labels without end.
const maxRoutes = 1000

// policySeries is the series about routes and reloads.
type policySeries struct {
	routes   hostLabels
	calls    *prometheus.CounterVec
	duration *prometheus.HistogramVec
	reloads  *prometheus.CounterVec
	failing  *prometheus.GaugeVec
}

// init makes the series, and returns them.
func (p *policySeries) init(client prometheus.Labels, buckets []float64) []prometheus.Collector {
	p.routes.most = maxRoutes
	p.calls = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: prefix + "route_calls_total", Help: "Calls that matched a route, by what their caller got.", ConstLabels: client,
	}, []string{"host", "route", "code", "outcome"})
	p.duration = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: prefix + "route_call_duration_seconds", Help: "Time from the start of a call on a route to its response headers or error.",
		ConstLabels: client, Buckets: buckets,
	}, []string{"host", "route"})
	p.reloads = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: prefix + "policy_reloads_total", Help: "Reloads that were applied, or failed.", ConstLabels: client,
	}, []string{"reason"})
	p.failing = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: prefix + "policy_reload_failing", Help: "1 if the latest reload failed, so that older policies are in force.", ConstLabels: client,
	}, nil)
	return []prometheus.Collector{p.calls, p.duration, p.reloads, p.failing}
}

func (p *policySeries) called(host string, e *transport.Event) {
	route := p.routes.label(e.Route, false)
	p.calls.WithLabelValues(host, route, codeLabel(codeOf(e.Status)), string(e.Outcome)).Inc()
	p.duration.WithLabelValues(host, route).Observe(e.Duration.Seconds())
}

func (p *policySeries) reloaded(how transport.Reason) {
	p.reloads.WithLabelValues(string(how)).Inc()
	failing := 0.0
	if how != transport.ReasonApplied {
		failing = 1
	}
	p.failing.WithLabelValues().Set(failing)
}
