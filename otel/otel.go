// Package otel reports what resilienthttp clients do to OpenTelemetry: a span for each
// call, a client span for each of its attempts, and metrics.
//
// It follows the HTTP semantic conventions, except that it leaves out url.full. No
// span or metric holds a path, query, header, partition key or error text.
package otel

import (
	"cmp"
	"context"

	global "go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/resilienthttp/resilienthttp/transport"
)

const (
	scope  = "github.com/resilienthttp/resilienthttp/otel"
	prefix = "resilienthttp." // of the names of metrics and span events
)

// Config says where the telemetry goes. A provider or propagator that is nil is the global one.
type Config struct {
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	// Propagator puts each attempt's span in its headers. It is given no baggage: that can name
	// a tenant, so the stale cache must see it. To send baggage, put otelhttp above the client.
	Propagator propagation.TextMapPropagator

	// NoAttempts leaves the span and the metric of each attempt to a transport
	// underneath, such as that of otelhttp. See [MarkResends].
	NoAttempts bool

	// MaxHosts is how many hosts have metrics of their own, beside those that a pattern
	// names exactly. Later ones share the server.address "other". The default is 100.
	MaxHosts int

	// MaxEndpoints is how many endpoints have metrics of their own at one time. The rest
	// share the resilienthttp.endpoint "other". The default is 500.
	MaxEndpoints int
}

// Observer is a [transport.CallObserver]: give it to resilienthttp.WithObserver. It is
// safe for concurrent use. The figures of several clients are added up. If they have
// an Observer each, degradation.level is that of any one of them; if they share one, the highest.
type Observer struct {
	tracer     trace.Tracer
	propagator propagation.TextMapPropagator
	noAttempts bool
	meters     *meters
}

var (
	_ transport.CallObserver = (*Observer)(nil)
	_ transport.Watcher      = (*Observer)(nil)
)

// New returns an Observer. Errors in making the instruments go to OpenTelemetry's error handler.
func New(edits ...func(*Config)) *Observer {
	cfg := Config{MaxHosts: 100, MaxEndpoints: 500}
	for _, edit := range edits {
		if edit != nil {
			edit(&cfg)
		}
	}
	return &Observer{
		tracer:     cmp.Or(cfg.TracerProvider, global.GetTracerProvider()).Tracer(scope),
		propagator: cmp.Or(cfg.Propagator, global.GetTextMapPropagator()),
		noAttempts: cfg.NoAttempts,
		meters:     newMeters(cmp.Or(cfg.MeterProvider, global.GetMeterProvider()).Meter(scope), &cfg),
	}
}

// Observe implements [transport.Observer].
func (o *Observer) Observe(e transport.Event) { o.ObserveContext(context.Background(), e) }

// ObserveContext implements [transport.ContextObserver].
func (o *Observer) ObserveContext(ctx context.Context, e transport.Event) {
	if e.Kind == transport.KindAttempt && o.noAttempts {
		return
	}
	s, inCall := ctx.Value(o).(span)
	o.meters.record(ctx, e, s.port)
	switch {
	case !inCall:
	case e.Kind == transport.KindBodyFailure:
		o.bodyFailed(ctx, s, e)
	default:
		s.add(e)
	}
}

// Watch implements [transport.Watcher].
func (o *Observer) Watch(read func() (transport.Status, bool)) { o.meters.reader.Watch(read) }
