package otel

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	global "go.opentelemetry.io/otel"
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
	reader     telemetry.Reader
	options    sync.Map     // caches the attributes of each series as a metric.MeasurementOption, which is costly to build
	cached     atomic.Int64 // how many options have been built
}

// series is what decides the attributes of a measurement.
type series struct {
	kind                transport.Kind
	host, method, route string
	port, status        int
	outcome             transport.Outcome
	reason              transport.Reason
	to                  transport.BreakerState
}

func newMeters(meter metric.Meter, cfg *Config) *meters {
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
		reader:   telemetry.Reader{Hosts: telemetry.Labels{Most: cfg.MaxHosts}, MaxEndpoints: cfg.MaxEndpoints},
	}
	for kind, c := range telemetry.Counters {
		m.counters[kind] = handled(meter.Int64Counter(prefix+c.Name, metric.WithDescription(c.Help)))
	}
	m.registerFigures(meter)
	return m
}

// registerFigures has each collection read the clients' status. Values that can be added are
// up-down counters: the SDK sums those over Observers, where of a gauge it keeps only the last.
func (m *meters) registerFigures(meter metric.Meter) {
	figures := map[string]metric.Observable{}
	for name, f := range telemetry.Figures {
		switch help := metric.WithDescription(f.Help); {
		case f.In&telemetry.OpenTelemetry == 0:
		case f.Type == telemetry.Gauge:
			figures[name] = handled(meter.Int64ObservableGauge(prefix+name, help))
		case f.Type == telemetry.Amount:
			figures[name] = handled(meter.Int64ObservableUpDownCounter(prefix+name, help))
		default:
			figures[name] = handled(meter.Float64ObservableCounter(prefix+name, help))
		}
	}
	handled(meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		reading := m.reader.Read()
		if reading.Clients == 0 {
			return nil // its level of 0 would replace that of another Observer
		}
		for s, value := range reading.Values {
			switch figure := figures[s.Name].(type) {
			case metric.Int64Observable:
				o.ObserveInt64(figure, int64(value), seriesAttributes(s))
			case metric.Float64Observable:
				o.ObserveFloat64(figure, value, seriesAttributes(s))
			}
		}
		return nil
	}, slices.Collect(maps.Values(figures))...))
}

// handled gives err, if any, to OpenTelemetry's error handler. The SDK returns a usable instrument even then.
func handled[T any](instrument T, err error) T {
	if err != nil {
		global.Handle(err)
	}
	return instrument
}

// record measures e. The port is that of its request, or 0 if no call caused e.
func (m *meters) record(ctx context.Context, e transport.Event, port int) {
	e.Host = m.reader.Hosts.Of(e.Host, e.Named || e.Host == "")
	if e.Host == telemetry.Other {
		port = 0
	}
	key := series{e.Kind, e.Host, e.Method, e.Route, port, e.Status, e.Outcome, e.Reason, e.To}
	option, ok := m.options.Load(key)
	if !ok {
		option = metric.WithAttributes(metricAttributes(e, port)...)
		if m.cached.Add(1) <= maxCached {
			m.options.Store(key, option)
		}
	}
	if histogram := m.histograms[e.Kind]; histogram != nil {
		histogram.Record(ctx, e.Duration.Seconds(), option.(metric.MeasurementOption))
	} else if counter := m.counters[e.Kind]; counter != nil {
		counter.Add(ctx, 1, option.(metric.MeasurementOption))
	}
}
