// Package metrics exports what resilienthttp clients do to Prometheus. Labels hold only
// hosts, endpoints, routes and words from fixed lists, so the number of series is
// bounded whatever the traffic.
package metrics

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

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
	reader  telemetry.Reader
	figures map[string]*prometheus.Desc // by their names in telemetry.Figures
	routes  telemetry.Labels
	tallies sync.Map // a []*tally for each callSort.key
	zeroed  sync.Map // each hostFeature whose counters exist

	calls, routeCalls                  *prometheus.CounterVec
	duration, routeDuration, queueTime *prometheus.HistogramVec
	events, seconds                    map[transport.Kind]*prometheus.CounterVec // how many there were, and how long they took
	reloadFailing                      *prometheus.GaugeVec
	vectors                            []prometheus.Collector // all of the above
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
	client := prometheus.Labels{"client": telemetry.Text(cfg.Client)}
	c := &Collector{
		reader:  telemetry.Reader{Hosts: telemetry.Labels{Most: cfg.MaxHosts}, MaxEndpoints: cfg.MaxEndpoints},
		figures: map[string]*prometheus.Desc{},
		routes:  telemetry.Labels{Most: maxRoutes},
		events:  map[transport.Kind]*prometheus.CounterVec{},
	}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		vec := prometheus.NewCounterVec(prometheus.CounterOpts{Name: fullName(name) + "_total", Help: help, ConstLabels: client}, labels)
		c.vectors = append(c.vectors, vec)
		return vec
	}
	histogram := func(name, help string, labels ...string) *prometheus.HistogramVec {
		vec := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: fullName(name), Help: help, ConstLabels: client, Buckets: slices.Clone(cfg.Buckets)}, labels)
		c.vectors = append(c.vectors, vec)
		return vec
	}
	c.calls = counter("calls", "Calls, by what their caller got.", "host", "method", "code", "outcome")
	c.routeCalls = counter("route_calls", "Calls that matched a route, by what their caller got.", "host", "route", "code", "outcome")
	c.duration = histogram("call_duration_seconds", telemetry.CallDuration, "host", "outcome")
	c.routeDuration = histogram("route_call_duration_seconds", "Time from the start of a call on a route to its response headers or error.", "host", "route")
	c.queueTime = histogram("queue_duration_seconds", "Waits for a slot, a limit or the breaker. A call that does not wait is not counted.", "host")
	c.seconds = map[transport.Kind]*prometheus.CounterVec{
		transport.KindPaced: counter("paced_seconds", "Time that requests waited for a rate limit or a quota.", "host", "reason"),
		transport.KindWait:  counter("wait_seconds", "Time that calls spent waiting, whatever came of it.", "host", "reason"),
	}
	for kind, m := range telemetry.Counters {
		switch kind {
		case transport.KindReload:
			c.events[kind] = counter(m.Name, m.Help, "reason")
		case transport.KindBreaker:
			c.events[kind] = counter(m.Name, m.Help, "host", "from", "to")
		default:
			c.events[kind] = counter(m.Name, m.Help, "host", "reason")
		}
	}
	c.reloadFailing = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: fullName("policy_reload_failing"), Help: "1 if the latest reload failed, so that older policies are in force.", ConstLabels: client}, nil)
	c.vectors = append(c.vectors, c.reloadFailing)
	for name, f := range telemetry.Figures {
		full := fullName(name)
		if f.Type == telemetry.Counter {
			full += "_total"
		}
		if f.In&telemetry.Prometheus != 0 {
			c.figures[name] = prometheus.NewDesc(full, f.Help, f.Labels, client)
		}
	}
	return c
}

func fullName(name string) string { return "resilienthttp_" + strings.ReplaceAll(name, ".", "_") }

// Observe implements [transport.Observer].
func (c *Collector) Observe(e transport.Event) {
	switch {
	case e.Kind == transport.KindCall:
		c.countCall(&e)
	case e.Kind == transport.KindReload:
		c.events[e.Kind].WithLabelValues(string(e.Reason)).Inc()
		c.reloadFailing.WithLabelValues().Set(float64(telemetry.OneIf(e.Reason != transport.ReasonApplied)))
	case e.Kind == transport.KindBreaker:
		c.events[e.Kind].WithLabelValues(c.reader.Hosts.Of(e.Host, e.Named), string(e.From), string(e.To)).Inc()
	case c.events[e.Kind] != nil:
		host := c.reader.Hosts.Of(e.Host, e.Named)
		c.add(host, e.Kind, e.Reason, 1, e.Duration)
		if e.Kind == transport.KindWait && slices.Contains(queues, e.Reason) {
			c.queueTime.WithLabelValues(host).Observe(e.Duration.Seconds())
		}
	}
}

// add adds n to the counter of a kind of event. For a wait, it also adds took to the counter of seconds.
func (c *Collector) add(host string, kind transport.Kind, why transport.Reason, n float64, took time.Duration) {
	c.events[kind].WithLabelValues(host, string(why)).Add(n)
	if seconds := c.seconds[kind]; seconds != nil {
		seconds.WithLabelValues(host, string(why)).Add(max(took, 0).Seconds())
	}
}

// Watch implements [transport.Watcher].
func (c *Collector) Watch(read func() (transport.Status, bool)) { c.reader.Watch(read) }

// Describe implements prometheus.Collector.
func (c *Collector) Describe(ch chan<- *prometheus.Desc) {
	for _, vec := range c.vectors {
		vec.Describe(ch)
	}
	for _, desc := range c.figures {
		ch <- desc
	}
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(ch chan<- prometheus.Metric) {
	reading := c.reader.Read()
	for s, value := range reading.Values {
		f, kind := telemetry.Figures[s.Name], prometheus.GaugeValue
		if f.Type == telemetry.Counter {
			kind = prometheus.CounterValue
		}
		if desc := c.figures[s.Name]; desc != nil {
			ch <- prometheus.MustNewConstMetric(desc, kind, value, s.Labels[:len(f.Labels)]...)
		}
	}
	for host := range c.reader.Hosts.All {
		c.zero(host, always)
		for feature := range reading.Features {
			c.zero(host, feature)
		}
	}
	for _, vec := range c.vectors {
		vec.Collect(ch)
	}
}
