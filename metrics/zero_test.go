package metrics_test

import (
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/metrics"
	"github.com/resilienthttp/resilienthttp/transport"
)

// counters returns the value of each counter series of a host, by its name and its other labels.
func counters(t *testing.T, registry *prometheus.Registry, host string) map[string]float64 {
	families, err := registry.Gather()
	require.NoError(t, err)
	values := map[string]float64{}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			key, ours := strings.TrimPrefix(family.GetName(), "resilienthttp_"), false
			for _, label := range series.GetLabel() {
				if ours = ours || label.GetValue() == host; label.GetName() != "host" && label.GetName() != "client" {
					key += " " + label.GetValue()
				}
			}
			if ours && series.GetCounter() != nil {
				values[key] = series.GetCounter().GetValue()
			} else if ours && series.GetHistogram() != nil && family.GetName() == "resilienthttp_queue_duration_seconds" {
				values[key] = series.GetHistogram().GetSampleSum()
			}
		}
	}
	return values
}

func TestCountersExistBeforeTheirFirstEventAndTimeInQueuesIsCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, registry := metrics.New(), prometheus.NewPedanticRegistry()
		registry.MustRegister(m)
		host := stub.NewHost(stub.After(time.Second, stub.Status(200)))
		rt := resilienthttp.New(host, resilienthttp.WithObserver(m), resilienthttp.WithHost("pay.test", nil),
			resilienthttp.WithDefault(func(p *resilienthttp.Policy) { p.Bulkhead.MaxConcurrent, p.Breaker.Failures = 1, 1 }))
		assert.Contains(t, counters(t, registry, "pay.test"), "breaker_transitions_total closed open", "a named host, before its first call")

		stub.Together(3, func(int) stub.Result { return stub.Get(t.Context(), rt, stub.URL) })
		before := counters(t, registry, "api.test")
		assert.Subset(t, before, map[string]float64{"waits_total bulkhead_full": 2, "wait_seconds_total bulkhead_full": 3, "queue_duration_seconds": 3})
		assert.Contains(t, before, "calls_total 200 GET stale")

		host.Play(stub.Reset())
		stub.Get(t.Context(), rt, stub.URL)
		stub.Get(t.Context(), rt, stub.URL)
		after := counters(t, registry, "api.test")
		assert.Subset(t, after, map[string]float64{"breaker_transitions_total closed open": 1, "calls_total none GET refused": 1})
		assert.Positive(t, after["wait_seconds_total backoff"])
		assert.InDelta(t, 3, after["queue_duration_seconds"], 0, "a backoff is no queue")
		assert.ElementsMatch(t, slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(after)))
	})
}

func TestCountersOfAFeatureExistOnceAPolicySwitchesItOn(t *testing.T) {
	for counter, edit := range map[string]func(*resilienthttp.Policy){
		"hedges_total won":                 func(p *resilienthttp.Policy) { p.Retry.Hedge.Enabled = true },
		"refusals_total rate_limited":      func(p *resilienthttp.Policy) { p.Limiter.Rate = 1 },
		"paced_seconds_total rate_limited": func(p *resilienthttp.Policy) { p.Limiter.Windows = []limiter.Window{{Count: 1, Per: time.Hour}} },
		"waits_total quota":                func(p *resilienthttp.Policy) { p.Limiter.FollowServer = true },
		"fleet_changes_total timeout":      func(p *resilienthttp.Policy) { p.Limiter.Rate, p.Limiter.Fleet.Store = 1, struct{ limiter.Store }{} },
		"coalesced_total shared":           func(p *resilienthttp.Policy) { p.Coalesce.Enabled = true },
		"endpoint_changes_total failing":   func(p *resilienthttp.Policy) { p.Balance.Backup = []string{"http://b.test"} },
		"would_fall_back_total stale":      func(p *resilienthttp.Policy) { p.ObserveOnly = true },
		"would_refuse_total breaker_open":  func(p *resilienthttp.Policy) { p.Breaker.ObserveOnly = true },
	} {
		m, registry := metrics.New(), prometheus.NewPedanticRegistry()
		registry.MustRegister(m)
		rt := resilienthttp.New(stub.Status(200), resilienthttp.WithObserver(m), resilienthttp.WithHost("api.test", nil))
		assert.NotContains(t, counters(t, registry, "api.test"), counter)
		require.NoError(t, rt.Reload(resilienthttp.WithRoute("api.test", "/items", edit)))
		assert.Contains(t, counters(t, registry, "api.test"), counter)
		runtime.KeepAlive(rt)
	}
}

func TestLayersThatAreOffHaveNoCounters(t *testing.T) {
	m, registry := metrics.New(), prometheus.NewPedanticRegistry()
	registry.MustRegister(m)
	rt := resilienthttp.New(stub.Status(200), resilienthttp.WithObserver(m), resilienthttp.WithHost("api.test", nil),
		resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
			p.Retry.Disabled, p.Breaker.Disabled, p.Fallback.Disabled, p.Limiter.Disabled, p.Limiter.Rate = true, true, true, true, 1
		}))
	assert.ElementsMatch(t, []string{
		"body_failures_total timeout", "body_failures_total connection", "refusals_total shed",
		"refusals_total bulkhead_full", "waits_total bulkhead_full", "wait_seconds_total bulkhead_full",
	}, slices.Collect(maps.Keys(counters(t, registry, "api.test"))))
	runtime.KeepAlive(rt)
}

func TestCountingACallAllocatesNothing(t *testing.T) {
	m, e := metrics.New(), transport.Event{Kind: transport.KindCall, Host: "api.test", Route: "/items", Method: "GET", Status: 200, Outcome: transport.OutcomeFresh}
	assert.Zero(t, testing.AllocsPerRun(100, func() { m.Observe(e) }))
}
