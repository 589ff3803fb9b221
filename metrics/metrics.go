// Package metrics exports what resilienthttp clients do to Prometheus. Labels
// hold only hosts, endpoints, routes and words from fixed lists, so the number of series is bounded
// whatever the traffic.
package metrics

import (
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/resilienthttp/resilienthttp/internal/config"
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

	// MaxEndpoints is how many endpoints get a label of their own. Later ones share
	// "other". The default is 500.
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
	hosts   hostLabels
	gauges  *gauges
	policy  policySeries
	clients transport.Clients

	calls       *prometheus.CounterVec
	duration    *prometheus.HistogramVec
	transitions *prometheus.CounterVec
	pacedFor    *prometheus.CounterVec
	waitedFor   *prometheus.CounterVec
	queueTime   *prometheus.HistogramVec
	byReason    map[transport.Kind]*prometheus.CounterVec
	vectors     []prometheus.Collector // all of the above

	series sync.Map // callKey to callSeries, which spares each call two label look-ups
	zeroed sync.Map // the host labels whose counters exist
}

var (
	_ prometheus.Collector = (*Collector)(nil)
	_ transport.Watcher    = (*Collector)(nil)
)

// New returns a Collector. It panics if the edited Config is not valid.
func New(edits ...func(*Config)) *Collector {
	cfg := config.Build(DefaultConfig(), edits)
	client := prometheus.Labels{"client": strings.ToValidUTF8(cfg.Client, "\uFFFD")}
	c := &Collector{hosts: hostLabels{most: int64(cfg.MaxHosts)}, gauges: newGauges(client, cfg.MaxEndpoints)}

	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		vec := prometheus.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help, ConstLabels: client}, labels)
		c.vectors = append(c.vectors, vec)
		return vec
	}
	c.calls = counter("calls_total", "Calls, by what their caller got.", "host", "method", "code", "outcome")
	c.transitions = counter("breaker_transitions_total", "Changes of a breaker's state.", "host", "from", "to")
	c.pacedFor = counter("paced_seconds_total", "Time that requests waited for a rate limit or a quota.", "host", "reason")
	c.waitedFor = counter("wait_seconds_total", "Time that calls spent waiting, whatever came of it.", "host", "reason")
	c.byReason = map[transport.Kind]*prometheus.CounterVec{}
	for _, spec := range reasonCounters {
		c.byReason[spec.kind] = counter(spec.name, spec.help, "host", "reason")
	}
	c.queueTime = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: prefix + "queue_duration_seconds", Help: "Waits for a slot, a limit or the breaker. A call that does not wait is not counted.",
		ConstLabels: client, Buckets: slices.Clone(cfg.Buckets),
	}, []string{"host"})
	c.duration = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: prefix + "call_duration_seconds", Help: "Time from the start of a call to its response headers or error.",
		ConstLabels: client, Buckets: slices.Clone(cfg.Buckets),
	}, []string{"host", "outcome"})
	c.vectors = append(c.vectors, c.duration, c.queueTime)
	c.vectors = append(c.vectors, c.policy.init(client, slices.Clone(cfg.Buckets))...)
	return c
}

const prefix = "resilienthttp_"

// Observe implements [transport.Observer].
func (c *Collector) Observe(e transport.Event) {
	if e.Kind == transport.KindReload {
		c.policy.reloaded(e.Reason)
		return
	}
	host := c.hosts.label(e.Host, e.Named)
	switch e.Kind {
	case transport.KindCall:
		s := c.seriesFor(callKey{host, e.Method, e.Outcome, codeOf(e.Status)})
		s.calls.Inc()
		s.duration.Observe(e.Duration.Seconds())
		if e.Route != "" {
			c.policy.called(host, &e)
		}
	case transport.KindBreaker:
		c.transitions.WithLabelValues(host, string(e.From), string(e.To)).Inc()
	case transport.KindPaced:
		c.pacedFor.WithLabelValues(host, string(e.Reason)).Add(max(e.Duration, 0).Seconds())
	case transport.KindWait:
		c.waitedFor.WithLabelValues(host, string(e.Reason)).Add(max(e.Duration, 0).Seconds())
		if slices.Contains(queues, e.Reason) {
			c.queueTime.WithLabelValues(host).Observe(e.Duration.Seconds())
		}
	}
	if e.Kind != transport.KindCall && c.byReason[e.Kind] != nil {
		c.byReason[e.Kind].WithLabelValues(host, string(e.Reason)).Inc()
	}
}

// Watch implements [transport.Watcher].
func (c *Collector) Watch(read func() (transport.Status, bool)) { c.clients.Watch(read) }

// Describe implements prometheus.Collector.
func (c *Collector) Describe(ch chan<- *prometheus.Desc) {
	for _, vec := range c.vectors {
		vec.Describe(ch)
	}
	c.gauges.describe(ch)
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(ch chan<- prometheus.Metric) {
	status := c.clients.Status()
	for _, name := range status.Named {
		c.zero(name)
	}
	for _, h := range status.Hosts {
		c.zero(c.hosts.label(h.Host, h.Named))
	}
	for _, vec := range c.vectors {
		vec.Collect(ch)
	}
	c.gauges.collect(ch, status, &c.hosts)
}

type callKey struct {
	host, method string
	outcome      transport.Outcome
	code         int
}

type callSeries struct {
	calls    prometheus.Counter
	duration prometheus.Observer
}

func (c *Collector) seriesFor(key callKey) callSeries {
	if s, ok := c.series.Load(key); ok {
		return s.(callSeries)
	}
	s := callSeries{
		calls:    c.calls.WithLabelValues(key.host, key.method, codeLabel(key.code), string(key.outcome)),
		duration: c.duration.WithLabelValues(key.host, string(key.outcome)),
	}
	c.series.Store(key, s)
	c.zeroCalls(key.host, key.method)
	return s
}

// otherCode stands for every status that HTTP does not define, since a server can send any of 900.
const otherCode = -1

func codeOf(status int) int {
	if status != 0 && http.StatusText(status) == "" {
		return otherCode
	}
	return status
}

func codeLabel(code int) string {
	switch code {
	case 0:
		return "none"
	case otherCode:
		return "other"
	}
	return strconv.Itoa(code)
}
