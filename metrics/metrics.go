// Package metrics exports what resilienthttp clients do to Prometheus. Labels hold only
// hosts, endpoints, routes and words from fixed lists, so the number of series is
// bounded whatever the traffic.
package metrics

import (
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/telemetry"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Config says how the metrics are labelled and bucketed.
type Config struct {
	// Client is the value of the label "client". Give each Collector in one
	// registry its own. The default is "default".
	Client string

	// MaxHosts is how many hosts get a label of their own, beside those that a
	// pattern names exactly. Later ones share "other". The default is 100.
	MaxHosts int

	// MaxEndpoints is how many endpoints have a label of their own at one time. The
	// rest share "other". The default is 500.
	MaxEndpoints int

	// Buckets are the upper bounds of the duration histogram, in seconds and in
	// increasing order. The default runs from 5 ms to 30 s.
	Buckets []float64
}

// DefaultConfig returns the Config that New starts from.
func DefaultConfig() Config {
	return Config{Client: "default", MaxHosts: 100, MaxEndpoints: 500, Buckets: []float64{.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30}}
}

// Validate reports each field that is out of range.
func (c Config) Validate() error {
	increasing := true
	for i := 1; i < len(c.Buckets); i++ {
		increasing = increasing && c.Buckets[i-1] < c.Buckets[i]
	}
	return errors.Join(
		config.AtLeast("metrics.Config.MaxHosts", c.MaxHosts, 0),
		config.AtLeast("metrics.Config.MaxEndpoints", c.MaxEndpoints, 0),
		config.Check(increasing, "metrics.Config.Buckets", c.Buckets, "in increasing order"),
	)
}

// Collector is a prometheus.Collector and a [transport.Observer]: register it,
// and give it to resilienthttp.WithObserver. It is safe for concurrent use. If
// several clients share one, their figures are added up.
type Collector struct {
	clients      telemetry.Clients[transport.Status]
	hosts        telemetry.Labels[*host]
	routes       telemetry.Labels[string]
	maxEndpoints int
	scraping     sync.Mutex // lets one scrape run at a time; no call waits for it

	calls, routeCalls                  family
	duration, routeDuration, queueTime family
	events, seconds                    map[transport.Kind]family // how many there were, and how long they took
	gauges                             gauges
	reloads                            *prometheus.CounterVec
	reloadFailing                      *prometheus.GaugeVec
	all                                []prometheus.Collector // every vector, for Describe
}

// maxRoutes is how many routes get a label of their own. Reloads could otherwise add labels without end.
const maxRoutes = 1000

var (
	_ prometheus.Collector = (*Collector)(nil)
	_ transport.Watcher    = (*Collector)(nil)
)

// New returns a Collector. It panics if the edited Config is not valid.
func New(edits ...func(*Config)) *Collector {
	cfg := config.Build(DefaultConfig(), edits)
	client := prometheus.Labels{"client": strings.ToValidUTF8(cfg.Client, "\uFFFD")}
	c := &Collector{
		hosts:        telemetry.Labels[*host]{Most: cfg.MaxHosts, New: newHost},
		routes:       telemetry.Labels[string]{Most: maxRoutes, New: strings.Clone},
		maxEndpoints: cfg.MaxEndpoints,
		events:       map[transport.Kind]family{},
		gauges:       newGauges(client),
	}
	counter := func(name, help string, labels ...string) family {
		vec := prometheus.NewCounterVec(prometheus.CounterOpts{Name: fullName(name) + "_total", Help: help, ConstLabels: client}, labels)
		c.all = append(c.all, vec)
		return family{name, vec.MetricVec}
	}
	histogram := func(name, help string, labels ...string) family {
		vec := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: fullName(name), Help: help, ConstLabels: client, Buckets: slices.Clone(cfg.Buckets)}, labels)
		c.all = append(c.all, vec)
		return family{name, vec.MetricVec}
	}
	c.calls = counter("calls", "Calls, by what their caller got.", "host", "method", "code", "outcome")
	c.routeCalls = counter("route_calls", "Calls that matched a route, by what their caller got.", "host", "route", "code", "outcome")
	c.duration = histogram("call_duration_seconds", telemetry.CallDuration, "host", "outcome")
	c.routeDuration = histogram("route_call_duration_seconds", "Time from the start of a call on a route to its response headers or error.", "host", "route")
	c.queueTime = histogram("queue_duration_seconds", "Waits for a slot, a limit or the breaker. A call that does not wait is not counted.", "host")
	c.seconds = map[transport.Kind]family{
		transport.KindPaced: counter("paced_seconds", "Time that requests waited for a rate limit or a quota.", "host", "reason"),
		transport.KindWait:  counter("wait_seconds", "Time that calls spent waiting, whatever came of it.", "host", "reason"),
	}
	for kind, m := range telemetry.Counters {
		switch kind {
		case transport.KindReload:
			c.reloads = &prometheus.CounterVec{MetricVec: counter(m.Name, m.Help, "reason").MetricVec}
		case transport.KindBreaker:
			c.events[kind] = counter(m.Name, m.Help, "host", "from", "to")
		default:
			c.events[kind] = counter(m.Name, m.Help, "host", "reason")
		}
	}
	c.reloadFailing = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: fullName("policy_reload_failing"), Help: "1 if the latest reload failed, so that older policies are in force.", ConstLabels: client,
	}, nil)
	c.all = append(c.all, c.reloadFailing)
	return c
}

func fullName(name string) string { return "resilienthttp_" + strings.ReplaceAll(name, ".", "_") }

// Observe implements [transport.Observer].
func (c *Collector) Observe(e transport.Event) {
	switch {
	case e.Kind == transport.KindCall:
		c.called(c.hosts.Of(e.Host, e.Named), &e)
	case e.Kind == transport.KindReload:
		c.reloads.WithLabelValues(string(e.Reason)).Inc()
		failing := 1.0
		if e.Reason == transport.ReasonApplied {
			failing = 0
		}
		c.reloadFailing.WithLabelValues().Set(failing)
	case c.events[e.Kind].name != "":
		h := c.hosts.Of(e.Host, e.Named)
		c.count(h, &e, 1)
		if e.Kind == transport.KindWait && slices.Contains(queues, e.Reason) {
			h.find(c.queueTime).(prometheus.Observer).Observe(e.Duration.Seconds())
		}
	}
}

func (c *Collector) called(h *host, e *transport.Event) {
	h.calls.add(e, func(code string) (count, duration prometheus.Metric) {
		c.zeroCalls(h, e.Method)
		return h.find(c.calls, e.Method, code, string(e.Outcome)), h.find(c.duration, string(e.Outcome))
	})
	if e.Route != "" {
		route := c.routes.Of(e.Route, false)
		calls, ok := h.routes.Load(route)
		if !ok {
			calls, _ = h.routes.LoadOrStore(route, new(tallies))
		}
		calls.(*tallies).add(e, func(code string) (count, duration prometheus.Metric) {
			return h.find(c.routeCalls, route, code, string(e.Outcome)), h.find(c.routeDuration, route)
		})
	}
}

// count adds n to the counter of e's kind. For a wait, it also adds e.Duration to the counter of seconds.
func (c *Collector) count(h *host, e *transport.Event, n float64) {
	labels := []string{string(e.Reason)}
	if e.Kind == transport.KindBreaker {
		labels = []string{string(e.From), string(e.To)}
	}
	h.add(c.events[e.Kind], n, labels...)
	if seconds, ok := c.seconds[e.Kind]; ok {
		h.add(seconds, max(e.Duration, 0).Seconds(), labels...)
	}
}

// Watch implements [transport.Watcher].
func (c *Collector) Watch(read func() (transport.Status, bool)) { c.clients.Add(read) }

// Describe implements prometheus.Collector.
func (c *Collector) Describe(ch chan<- *prometheus.Desc) {
	for _, vec := range c.all {
		vec.Describe(ch)
	}
	for _, desc := range c.gauges {
		ch <- desc
	}
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(ch chan<- prometheus.Metric) {
	c.scraping.Lock()
	defer c.scraping.Unlock()
	status := telemetry.Sum(c.clients.Read())
	for _, m := range telemetry.ClientGauges {
		ch <- c.gauges.metric(m.Name, m.Read(&status))
	}
	c.reloads.Collect(ch)
	c.reloadFailing.Collect(ch)

	for _, name := range status.Named {
		c.hosts.Of(name, true) // so that its counters exist before its first call
	}
	remembered := telemetry.ByLabel(status.Hosts, &c.hosts)
	features, room := append(slices.Clip(status.Features), always), c.maxEndpoints
	for _, h := range slices.SortedFunc(c.hosts.All, func(a, b *host) int { return strings.Compare(a.label, b.label) }) {
		c.zero(h, features)
		h.collect(ch)
		if hosts := remembered[h]; hosts != nil {
			c.gauges.collectHost(ch, h, hosts)
			room = c.gauges.collectEndpoints(ch, h.label, hosts, room)
		}
	}
}
