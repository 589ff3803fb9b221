package otel_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric/noop"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/chaos"
	"github.com/resilienthttp/resilienthttp/degrade"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/otel"
	"github.com/resilienthttp/resilienthttp/policyfile"
	"github.com/resilienthttp/resilienthttp/transport"
)

func Example() {
	http.DefaultClient = resilienthttp.NewClient(resilienthttp.WithObserver(otel.New()))
}

func ExampleMarkResends() {
	observer := otel.New(func(c *otel.Config) { c.NoAttempts = true })
	below := otelhttp.NewTransport(otel.MarkResends(http.DefaultTransport))
	http.DefaultClient = &http.Client{Transport: resilienthttp.New(below, resilienthttp.WithObserver(observer))}
}

// rig is the SDK, with exporters that keep what they are given.
type rig struct {
	spans   *tracetest.InMemoryExporter
	reader  *sdkmetric.ManualReader
	tracing trace.TracerProvider
	option  resilienthttp.Option
}

func newRig(edit func(*otel.Config)) *rig {
	r := &rig{spans: tracetest.NewInMemoryExporter(), reader: sdkmetric.NewManualReader()}
	r.tracing = sdktrace.NewTracerProvider(sdktrace.WithSyncer(r.spans))
	r.option = resilienthttp.WithObserver(otel.New(func(c *otel.Config) {
		c.TracerProvider, c.MeterProvider = r.tracing, sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))
		c.Propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})
	}, edit))
	return r
}

func attr(attrs []attribute.KeyValue, key attribute.Key) any {
	set := attribute.NewSet(attrs...)
	if value, ok := set.Value(key); ok {
		return value.AsInterface()
	}
	return nil
}

// points returns the count or value of each point of a metric, by the value of one attribute.
func (r *rig) points(t *testing.T, name string, by attribute.Key) map[any]int64 {
	var all metricdata.ResourceMetrics
	require.NoError(t, r.reader.Collect(t.Context(), &all))
	assert.NotContains(t, fmt.Sprintf("%+v", all), "secret")
	points := map[any]int64{}
	for _, m := range all.ScopeMetrics[0].Metrics {
		var plain []metricdata.DataPoint[int64]
		switch data := m.Data.(type) {
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				plain = append(plain, metricdata.DataPoint[int64]{Attributes: p.Attributes, Value: int64(p.Count)})
			}
		case metricdata.Sum[float64]:
			for _, p := range data.DataPoints {
				plain = append(plain, metricdata.DataPoint[int64]{Attributes: p.Attributes, Value: int64(p.Value)})
			}
		case metricdata.Sum[int64]:
			plain = data.DataPoints
		case metricdata.Gauge[int64]:
			plain = data.DataPoints
		}
		for _, p := range plain {
			if m.Name == name {
				points[attr(p.Attributes.ToSlice(), by)] += p.Value
			}
		}
	}
	return points
}

const itemURL = "https://me:secret@api.test/items/secret?key=secret"

func TestThree503sAndAStaleAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(nil)
		host := stub.NewHost(stub.Reply(200, "x", "Cache-Control", "public, max-age=60"), stub.Status(503))
		rt := resilienthttp.New(host, r.option, resilienthttp.WithRoute("api.test", "GET /items/{id}", nil))
		stub.Get(t.Context(), rt, itemURL)
		r.spans.Reset()
		tenant, err := baggage.Parse("tenant=secret")
		require.NoError(t, err)
		req := stub.Request(baggage.ContextWithBaggage(t.Context(), tenant), "GET", itemURL, "")
		require.Equal(t, "x", stub.Do(rt, req).Content)
		assert.Empty(t, req.Header, "the caller's request is not changed")

		spans := r.spans.GetSpans()
		require.Len(t, spans, 4)
		assert.NotContains(t, fmt.Sprintf("%+v", spans), "secret")
		call := spans[3]
		assert.Equal(t, "resilienthttp GET /items/{id}", call.Name)
		assert.Equal(t, "stale", attr(call.Attributes, "resilienthttp.outcome"))
		var events []string
		for _, e := range call.Events {
			events = append(events, strings.TrimPrefix(e.Name, "resilienthttp."))
		}
		assert.Equal(t, []string{"wait", "retry", "wait", "retry", "retry_withheld", "fallback"}, events)

		for i, resends := range []any{nil, int64(1), int64(2)} {
			attempt, sent := spans[i], host.Seen()[i+1].Header
			assert.Equal(t, trace.SpanKindClient, attempt.SpanKind)
			assert.Equal(t, call.SpanContext.SpanID(), attempt.Parent.SpanID())
			assert.Equal(t, resends, attr(attempt.Attributes, "http.request.resend_count"))
			assert.Equal(t, "503", attr(attempt.Attributes, "error.type"))
			assert.Equal(t, int64(443), attr(attempt.Attributes, "server.port"))
			assert.Equal(t, codes.Error, attempt.Status.Code)
			assert.Contains(t, sent.Get("Traceparent"), attempt.SpanContext.SpanID().String())
			assert.Empty(t, sent.Get("Baggage"))
		}

		assert.Equal(t, map[any]int64{"fresh": 1, "stale": 1}, r.points(t, "resilienthttp.call.duration", "resilienthttp.outcome"))
		assert.Equal(t, map[any]int64{int64(200): 1, int64(503): 3}, r.points(t, "http.client.request.duration", "http.response.status_code"))
		assert.Equal(t, map[any]int64{"status": 2}, r.points(t, "resilienthttp.retries", "resilienthttp.reason"))
		assert.Equal(t, map[any]int64{"backoff": 2}, r.points(t, "resilienthttp.wait.duration", "resilienthttp.reason"))
	})
}

func TestTimeoutIsAnErrorAndCancellationIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(nil)
		rt := resilienthttp.New(stub.Hang(), r.option)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		stub.Get(ctx, rt, itemURL)
		stub.Get(resilienthttp.WithTotalTimeout(t.Context(), time.Second), rt, itemURL)

		spans := r.spans.GetSpans()
		require.Len(t, spans, 4)
		for i := range 2 {
			assert.Equal(t, sdktrace.Status{}, spans[i].Status)
			assert.Equal(t, sdktrace.Status{Code: codes.Error, Description: "Timeout.Total is 1s"}, spans[2+i].Status)
			assert.Equal(t, "timeout", attr(spans[2+i].Attributes, "error.type"))
		}
	})
}

func TestAttemptThatAHedgeOvertakesIsNoError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, host := newRig(nil), stub.NewHost(stub.Status(200))
		rt := resilienthttp.New(host, r.option, resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
			p.Retry.Hedge.Enabled, p.Retry.Hedge.Delay = true, time.Millisecond
		}))
		for range 20 { // which earn a hedge
			stub.Get(t.Context(), rt, stub.URL)
		}
		host.Play(stub.Hang(), stub.Status(200))
		stub.Get(t.Context(), rt, stub.URL)
		synctest.Wait()
		assert.Equal(t, map[any]int64{nil: 20 + 2}, r.points(t, "http.client.request.duration", "error.type"))
	})
}

func TestWaitForARateLimitIsOneSpanEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(nil)
		rt := resilienthttp.New(stub.Status(200), r.option, resilienthttp.WithDefault(func(p *resilienthttp.Policy) { p.Limiter.Rate, p.Limiter.Burst = 10, 1 }))
		stub.Get(t.Context(), rt, stub.URL)
		stub.Get(t.Context(), rt, stub.URL)
		events := r.spans.GetSpans()[3].Events
		require.Len(t, events, 1)
		assert.Equal(t, "resilienthttp.wait", events[0].Name)
	})
}

func TestItComposesWithOtelhttp(t *testing.T) {
	t.Run("above", func(t *testing.T) {
		r := newRig(nil)
		rt := resilienthttp.New(stub.NewHost(stub.Status(503), stub.Status(200)), r.option)
		stub.Get(t.Context(), otelhttp.NewTransport(rt, otelhttp.WithTracerProvider(r.tracing)), stub.URL)
		spans := r.spans.GetSpans()
		require.Len(t, spans, 4)
		assert.Equal(t, spans[3].SpanContext.SpanID(), spans[2].Parent.SpanID())
	})
	t.Run("below", func(t *testing.T) {
		r := newRig(func(c *otel.Config) { c.NoAttempts = true })
		below := otelhttp.NewTransport(otel.MarkResends(stub.NewHost(stub.Status(503), stub.Status(200))), otelhttp.WithTracerProvider(r.tracing))
		stub.Get(t.Context(), resilienthttp.New(below, r.option), stub.URL)
		var resends []any
		var call trace.SpanID
		for _, span := range r.spans.GetSpans() {
			if span.SpanKind == trace.SpanKindClient {
				resends, call = append(resends, attr(span.Attributes, "http.request.resend_count")), span.Parent.SpanID()
			}
		}
		assert.Equal(t, []any{nil, int64(1)}, resends)
		assert.True(t, call.IsValid())
		assert.Empty(t, r.points(t, "http.client.request.duration", ""))
	})
}

func TestGaugesAndTheLimitOnHosts(t *testing.T) {
	r := newRig(func(c *otel.Config) { c.MaxHosts = 1 })
	rt := resilienthttp.New(stub.Status(200), r.option, resilienthttp.WithHost("pay.test", nil))
	for _, name := range []string{"a", "b", "c", "pay"} {
		stub.Get(t.Context(), rt, "https://"+name+".test:8443/")
	}
	require.NoError(t, rt.SetBreaker("*.test", breaker.ForcedOpen))
	want := map[any]int64{"a.test": 1, "other": 2, "pay.test": 1}
	for _, name := range []string{"call.duration", "breakers.open", "breaker.transitions"} {
		assert.Equal(t, want, r.points(t, "resilienthttp."+name, "server.address"), name)
	}
	assert.Equal(t, map[any]int64{int64(8443): 2, nil: 2}, r.points(t, "resilienthttp.call.duration", "server.port"), "other has no port")
	runtime.KeepAlive(rt)
}

func TestEndpointsHaveBoundedCounters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(func(c *otel.Config) { c.MaxEndpoints = 1 })
		rt := resilienthttp.New(stub.NewHost(stub.Status(503), stub.After(2*time.Second, stub.Status(200))), r.option,
			resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
				p.Balance.Endpoints, p.Balance.Backup = []string{"http://a.test"}, []string{"http://b.test"}
			}))
		stub.Get(t.Context(), rt, stub.URL)
		for name, want := range map[string][2]int64{"attempts": {1, 1}, "failures": {1, 0}, "answers": {0, 1}, "answer.seconds": {0, 2}} {
			assert.Equal(t, map[any]int64{"http://a.test": want[0], "other": want[1]}, r.points(t, "resilienthttp.endpoint."+name, "resilienthttp.endpoint"), name)
		}
		runtime.KeepAlive(rt)
	})
}

func TestHashOfThePolicyFileIsAnAttribute(t *testing.T) {
	const text = "default: {retry: {max_attempts: 2}}"
	file, err := policyfile.Parse([]byte(text))
	require.NoError(t, err)
	hash := fmt.Sprintf("%.6x", sha256.Sum256([]byte(text)))
	r := newRig(nil)
	rt := resilienthttp.New(stub.Status(200), r.option, file)
	assert.Equal(t, map[any]int64{hash: 1}, r.points(t, "resilienthttp.policy.info", "resilienthttp.policy.hash"))
	runtime.KeepAlive(rt)
}

func TestBodyThatIsCutShowsInTheTrace(t *testing.T) {
	r := newRig(nil)
	cutting := chaos.New(stub.Reply(200, "a long body"), func(c *chaos.Config) { c.Faults = []chaos.Fault{{Rate: 1, CutAfter: 1}} })
	stub.Get(t.Context(), resilienthttp.New(cutting, r.option), itemURL)
	spans := r.spans.GetSpans()
	require.Len(t, spans, 3)
	call, failure := spans[1], spans[2]
	assert.Equal(t, "resilienthttp body failure", failure.Name)
	assert.Equal(t, call.SpanContext, failure.Parent)
	assert.Equal(t, codes.Error, failure.Status.Code)
	assert.Equal(t, "connection", attr(failure.Attributes, "error.type"))
}

func TestClientsWithAnObserverEachAreAddedUp(t *testing.T) {
	r := &rig{reader: sdkmetric.NewManualReader()}
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))
	newObserver := func() *otel.Observer { return otel.New(func(c *otel.Config) { c.MeterProvider = provider }) }
	var clients []*resilienthttp.Transport
	for _, slots := range []int{3, 4} {
		rt := resilienthttp.New(stub.Reply(200, "", "Cache-Control", "public, max-age=60"), resilienthttp.WithObserver(newObserver()),
			resilienthttp.WithDefault(func(p *resilienthttp.Policy) { p.Bulkhead.MaxConcurrent = slots }))
		stub.Get(t.Context(), rt, stub.URL)
		rt.SetLevel(degrade.Minimal)
		clients = append(clients, rt)
	}
	newObserver() // as if its client were gone
	assert.Equal(t, map[any]int64{"api.test": 7}, r.points(t, "resilienthttp.bulkhead.slots", "server.address"))
	assert.Equal(t, map[any]int64{nil: 2}, r.points(t, "resilienthttp.cache.entries", ""))
	assert.Equal(t, map[any]int64{nil: int64(degrade.Minimal)}, r.points(t, "resilienthttp.degradation.level", ""))
	runtime.KeepAlive(clients)
}

func TestTwoObserversOfOneClientEachEndTheirOwnSpans(t *testing.T) {
	first, second := newRig(nil), newRig(nil)
	stub.Get(t.Context(), resilienthttp.New(stub.Status(200), first.option, second.option), stub.URL)
	assert.Len(t, first.spans.GetSpans(), 2)
	assert.Len(t, second.spans.GetSpans(), 2)
}

func TestMemoryDoesNotGrowWithStatusesAndRoutes(t *testing.T) {
	observer := otel.New(func(c *otel.Config) { c.MeterProvider = noop.NewMeterProvider() })
	heapAfter := func(from, to int) uint64 {
		for i := from; i < to; i++ {
			observer.Observe(transport.Event{Kind: transport.KindCall, Host: "api.test", Method: "GET", Route: fmt.Sprint("/v", i/900), Status: 100 + i%900})
		}
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc
	}
	limit := heapAfter(0, 20_000) + 1<<20
	assert.Less(t, heapAfter(20_000, 40_000), limit)
	runtime.KeepAlive(observer)
}

func BenchmarkHealthyCall(b *testing.B) {
	sdk := func(sampler sdktrace.Sampler) resilienthttp.Option {
		return resilienthttp.WithObserver(otel.New(func(c *otel.Config) {
			c.TracerProvider, c.Propagator = sdktrace.NewTracerProvider(sdktrace.WithSampler(sampler)), propagation.TraceContext{}
			c.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
		}))
	}
	for name, rt := range map[string]http.RoundTripper{
		"no observer": resilienthttp.New(stub.Status(200)),
		"not sampled": resilienthttp.New(stub.Status(200), sdk(sdktrace.NeverSample())),
		"sampled":     resilienthttp.New(stub.Status(200), sdk(sdktrace.AlwaysSample())),
		"otelhttp, sampled": otelhttp.NewTransport(resilienthttp.New(stub.Status(200)), otelhttp.WithTracerProvider(sdktrace.NewTracerProvider()),
			otelhttp.WithPropagators(propagation.TraceContext{}), otelhttp.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader())))),
	} {
		b.Run(name, func(b *testing.B) {
			req := stub.Request(b.Context(), "GET", stub.URL, "")
			b.ReportAllocs()
			for b.Loop() {
				stub.Do(rt, req)
			}
		})
	}
}
