package otel

import (
	"context"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"

	global "go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/resilienthttp/resilienthttp/internal/telemetry"
	"github.com/resilienthttp/resilienthttp/transport"
)

// maxCached is how many sets of attributes are cached. The attributes of any further series are built for each measurement.
const maxCached = 10_000

// buckets are the bounds that the HTTP conventions advise for a duration, in seconds, and then 30 and 60.
var buckets = []float64{.005, .01, .025, .05, .075, .1, .25, .5, .75, 1, 2.5, 5, 7.5, 10, 30, 60}

// meters holds the instruments.
type meters struct {
	histograms map[transport.Kind]metric.Float64Histogram
	counters   map[transport.Kind]metric.Int64Counter
	clients    telemetry.Clients[transport.Status]
	servers    telemetry.Labels[*server]
	cached     atomic.Int64 // how many options have been built
}

// server is one host label.
type server struct {
	name    string
	port    int      // 0 for 80 and 443, and for the label that hosts share
	options sync.Map // caches the attributes of each series as a metric.MeasurementOption, which is costly to build
}

// series is what decides the attributes of a measurement, beside its server.
type series struct {
	kind          transport.Kind
	method, route string
	port, status  int
	outcome       transport.Outcome
	reason        transport.Reason
	to            transport.BreakerState
}

func newServer(label string) *server {
	u := url.URL{Host: label}
	port, _ := strconv.Atoi(u.Port())
	return &server{name: u.Hostname(), port: port}
}

func newMeters(meter metric.Meter, maxHosts int) *meters {
	histogram := func(name, about string) metric.Float64Histogram {
		return handled(meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(about), metric.WithExplicitBucketBoundaries(buckets...)))
	}
	m := &meters{
		histograms: map[transport.Kind]metric.Float64Histogram{
			transport.KindCall:    histogram(prefix+"call.duration", telemetry.CallDuration),
			transport.KindAttempt: histogram("http.client.request.duration", "Duration of HTTP client requests."),
			transport.KindWait:    histogram(prefix+"wait.duration", "Waits in a queue or before a retry."),
		},
		counters: map[transport.Kind]metric.Int64Counter{},
		servers:  telemetry.Labels[*server]{Most: maxHosts, New: newServer},
	}
	for kind, c := range telemetry.Counters {
		m.counters[kind] = handled(meter.Int64Counter(prefix+c.Name, metric.WithDescription(c.Help)))
	}
	m.registerGauges(meter)
	return m
}

// handled gives err, if any, to OpenTelemetry's error handler. The SDK returns a usable instrument even then.
func handled[T any](instrument T, err error) T {
	if err != nil {
		global.Handle(err)
	}
	return instrument
}

// record measures e. Its call or attempt has the span sp, which is nil if no call caused e.
func (m *meters) record(ctx context.Context, e transport.Event, sp *span) {
	s := m.servers.Of(e.Host, e.Named || e.Host == "")
	key := series{e.Kind, e.Method, e.Route, s.port, e.Status, e.Outcome, e.Reason, e.To}
	if sp != nil && s.name != telemetry.Other {
		key.port = sp.port
	}
	option, ok := s.options.Load(key)
	if !ok {
		option = metric.WithAttributes(s.attributesOf(e, key.port)...)
		if m.cached.Add(1) <= maxCached {
			s.options.Store(key, option)
		}
	}
	if histogram := m.histograms[e.Kind]; histogram != nil {
		histogram.Record(ctx, e.Duration.Seconds(), option.(metric.MeasurementOption))
	} else if counter := m.counters[e.Kind]; counter != nil {
		counter.Add(ctx, 1, option.(metric.MeasurementOption))
	}
}

// attributesOf returns the attributes for a measurement of e. Only calls and attempts
// have the port of their request; other events have s.port, which leaves out 80 and 443.
func (s *server) attributesOf(e transport.Event, port int) []attribute.KeyValue {
	switch e.Kind {
	case transport.KindCall, transport.KindAttempt:
		return withResult(requestAttributes(e, s.name, port), e)
	case transport.KindBreaker:
		return withServer([]attribute.KeyValue{stateKey.String(string(e.To))}, s.name, s.port)
	}
	return withServer([]attribute.KeyValue{reasonKey.String(string(e.Reason))}, s.name, s.port)
}
