package otel

import (
	"context"
	"net/url"
	"strconv"
	"strings"
	"sync"

	global "go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/resilienthttp/resilienthttp/transport"
)

// buckets are the bounds that the conventions advise for a duration, in seconds, and two more.
var buckets = []float64{.005, .01, .025, .05, .075, .1, .25, .5, .75, 1, 2.5, 5, 7.5, 10, 30, 60}

// counted is the events that are counted by their reason, with the name and description of each counter.
var counted = map[transport.Kind][2]string{
	transport.KindRetry:         {"retries", "Retries sent, by what had failed."},
	transport.KindRetryWithheld: {"retries.withheld", "Failed attempts that were not retried."},
	transport.KindHedge:         {"hedges", "Hedges that were due."},
	transport.KindRefusal:       {"refusals", "Local refusals."},
	transport.KindWouldRefuse:   {"refusals.observed", "Calls that an observe-only breaker would have refused."},
	transport.KindBreaker:       {"breaker.transitions", "Changes of a breaker's state."},
	transport.KindEndpoint:      {"endpoint.changes", "Rests of an endpoint, begun or ended."},
	transport.KindFleet:         {"fleet.changes", "Changes in the health of a fleet's store."},
	transport.KindFleetBypassed: {"fleet.bypassed", "Attempts decided without the fleet's store."},
	transport.KindBodyFailure:   {"body.failures", "Bodies that the host cut or stalled."},
	transport.KindResume:        {"body.resumes", "Tries at resuming a body."},
	transport.KindCoalesced:     {"coalesced", "Calls that waited for another's request."},
	transport.KindNotStored:     {"cache.not_stored", "Answers that the stale cache did not keep."},
	transport.KindReload:        {"policy.reloads", "Reloads of the policies."},
}

// meters holds the instruments.
type meters struct {
	calls, attempts, waits metric.Float64Histogram
	counters               map[transport.Kind]metric.Int64Counter
	clients                transport.Clients

	mu       sync.Mutex
	maxHosts int
	hosts    map[string]bool // that have metrics of their own without being named
}

func newMeters(meter metric.Meter, maxHosts int) *meters {
	histogram := func(name, about string) metric.Float64Histogram {
		return handled(meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(about), metric.WithExplicitBucketBoundaries(buckets...)))
	}
	m := &meters{
		calls:    histogram("resilienthttp.call.duration", "Time from the start of a call to its response headers or error."),
		attempts: histogram("http.client.request.duration", "Duration of HTTP client requests."),
		waits:    histogram("resilienthttp.wait.duration", "Waits in a queue or before a retry."),
		counters: map[transport.Kind]metric.Int64Counter{},
		maxHosts: maxHosts, hosts: map[string]bool{},
	}
	for kind, spec := range counted {
		m.counters[kind] = handled(meter.Int64Counter("resilienthttp."+spec[0], metric.WithDescription(spec[1])))
	}
	m.registerGauges(meter)
	return m
}

// handled reports err, if any. The SDK returns an instrument that works either way.
func handled[T any](instrument T, err error) T {
	if err != nil {
		global.Handle(err)
	}
	return instrument
}

// record takes in an event of the call c, which is nil if no call caused it.
func (m *meters) record(ctx context.Context, e transport.Event, c *call) {
	host, port := m.server(e.Host, e.Named)
	if e.Kind == transport.KindCall || e.Kind == transport.KindAttempt {
		if c != nil && host != otherHosts {
			port = c.port
		}
		histogram, attrs := m.attempts, append(requestAttributes(e, host, port), resultAttributes(e)...)
		if e.Kind == transport.KindCall {
			histogram, attrs = m.calls, append(attrs, outcomeKey.String(string(e.Outcome)))
		}
		histogram.Record(ctx, e.Duration.Seconds(), metric.WithAttributes(attrs...))
		return
	}
	attrs := append(serverAttributes(host, port), reasonKey.String(string(e.Reason)))
	if e.Kind == transport.KindBreaker {
		attrs[len(attrs)-1] = stateKey.String(string(e.To))
	}
	if e.Kind == transport.KindWait {
		m.waits.Record(ctx, e.Duration.Seconds(), metric.WithAttributes(attrs...))
	} else if counter := m.counters[e.Kind]; counter != nil {
		counter.Add(ctx, 1, metric.WithAttributes(attrs...))
	}
}

const otherHosts = "other"

// server splits the host of an event into its name and any port. Past the limit it returns otherHosts.
func (m *meters) server(host string, named bool) (name string, port int) {
	if !named && host != "" && !m.admit(host) {
		return otherHosts, 0
	}
	u := url.URL{Host: host}
	port, _ = strconv.Atoi(u.Port())
	return strings.ToValidUTF8(u.Hostname(), "\uFFFD"), port
}

func (m *meters) admit(host string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.hosts) < m.maxHosts {
		m.hosts[host] = true
	}
	return m.hosts[host]
}

func serverAttributes(host string, port int) (attrs []attribute.KeyValue) {
	if host != "" {
		attrs = append(attrs, semconv.ServerAddress(host))
	}
	if port != 0 {
		attrs = append(attrs, semconv.ServerPort(port))
	}
	return attrs
}
