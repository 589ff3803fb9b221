package metrics_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/metrics"
	"github.com/resilienthttp/resilienthttp/transport"
)

// scrape returns the series of the collectors, less the prefix and the default client label.
func scrape(t *testing.T, collectors ...prometheus.Collector) (series []string) {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collectors...)
	rec := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(rec, httptest.NewRequest(http.MethodGet, "/", nil))
	require.Equal(t, http.StatusOK, rec.Code, rec.Body)
	for line := range strings.Lines(strings.NewReplacer(`client="default",`, "", `{client="default"}`, "").Replace(rec.Body.String())) {
		if name, ok := strings.CutPrefix(strings.TrimSpace(line), "resilienthttp_"); ok {
			series = append(series, name)
		}
	}
	return series
}

func TestSeriesThroughAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := metrics.New()
		host := stub.NewHost(stub.After(250*time.Millisecond, stub.Status(200)), stub.Status(503))
		rt := resilienthttp.New(host, resilienthttp.WithObserver(m), resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
			p.Fallback.MaxStale = 5 * time.Minute
			p.Breaker.Failures, p.Breaker.Cooldown, p.Bulkhead.MaxConcurrent = 1, time.Minute, 2
		}), resilienthttp.WithHost("api.test", nil))
		for range 3 {
			stub.Get(t.Context(), rt, stub.URL)
		}
		stub.Do(rt, stub.Request(t.Context(), "PURGE", "https://api.test/x", ""))
		host.Play(stub.Hang())
		for range 3 {
			go stub.Get(t.Context(), rt, "https://slow.test")
		}
		synctest.Wait()

		assert.Subset(t, scrape(t, m), []string{
			`calls_total{code="200",host="api.test",method="GET",outcome="fresh"} 1`,
			`calls_total{code="200",host="api.test",method="GET",outcome="stale"} 2`,
			`calls_total{code="none",host="api.test",method="OTHER",outcome="refused"} 1`,
			`call_duration_seconds_sum{host="api.test",outcome="fresh"} 0.25`,
			`retries_total{host="api.test",reason="status"} 2`,
			`retries_withheld_total{host="api.test",reason="attempts"} 1`,
			`refusals_total{host="api.test",reason="breaker_open"} 2`,
			`breaker_transitions_total{from="closed",host="api.test",to="open"} 1`,
			`breaker_state{host="api.test",state="open"} 1`,
			`breaker_state{host="api.test",state="closed"} 0`,
			`calls_in_flight{host="slow.test"} 2`,
			`calls_queued{host="slow.test"} 1`,
			`bulkhead_slots{host="slow.test"} 2`,
			`cache_entries 1`,
			`degradation_level 1`,
		})
	})
}

func TestHostsPastTheLimitShareALabelUnlessNamed(t *testing.T) {
	m := metrics.New()
	rt := resilienthttp.New(stub.Status(299), resilienthttp.WithObserver(m), resilienthttp.WithHost("named.test", nil))
	for i := range 150 {
		stub.Get(t.Context(), rt, fmt.Sprintf("https://%d.test", i))
	}
	stub.Get(t.Context(), rt, "https://named.test")

	assert.Subset(t, scrape(t, m), []string{
		`calls_total{code="other",host="99.test",method="GET",outcome="fresh"} 1`,
		`calls_total{code="other",host="other",method="GET",outcome="fresh"} 50`,
		`calls_total{code="other",host="named.test",method="GET",outcome="fresh"} 1`,
		`breaker_state{host="other",state="closed"} 50`,
	})
	runtime.KeepAlive(rt)
}

func TestHostThatIsNotTextStillScrapes(t *testing.T) {
	m := metrics.New()
	req := stub.Request(t.Context(), "GET", stub.URL, "")
	req.URL.Host = "a\xff\"\n.test"
	stub.Do(resilienthttp.New(stub.Status(200), resilienthttp.WithObserver(m)), req)
	assert.Contains(t, scrape(t, m), `calls_total{code="200",host="a`+"\uFFFD"+`\"\n.test",method="GET",outcome="fresh"} 1`)
}

func TestTwoClientsShareARegistry(t *testing.T) {
	first, second := metrics.New(), metrics.New(func(c *metrics.Config) { c.Client = "batch" })
	for _, m := range []*metrics.Collector{first, first, second} {
		stub.Get(t.Context(), resilienthttp.New(stub.Status(200), resilienthttp.WithObserver(m)), stub.URL)
	}
	assert.Subset(t, scrape(t, first, second), []string{
		`calls_total{code="200",host="api.test",method="GET",outcome="fresh"} 2`,
		`calls_total{client="batch",code="200",host="api.test",method="GET",outcome="fresh"} 1`,
	})
}

func TestGaugesFollowTheClientUnderConcurrentScrapes(t *testing.T) {
	m := metrics.New(func(c *metrics.Config) { c.MaxHosts = 2 })
	rt := resilienthttp.New(stub.Status(200), resilienthttp.WithObserver(m))
	stub.Get(t.Context(), rt, stub.URL)
	stub.Together(8, func(i int) stub.Result {
		defer scrape(t, m)
		return stub.Get(t.Context(), rt, fmt.Sprintf("https://%d.test", i))
	})
	require.NoError(t, rt.SetBreaker("api.test", breaker.ForcedOpen))
	assert.Subset(t, scrape(t, m), []string{
		`breaker_state{host="api.test",state="open"} 1`,
		`breaker_state{host="api.test",state="closed"} 0`,
		`breaker_state{host="other",state="closed"} 7`,
		`calls_total{code="200",host="other",method="GET",outcome="fresh"} 7`,
	})
	runtime.KeepAlive(rt)
}

func TestRoutesPastTheLimitShareALabel(t *testing.T) {
	m := metrics.New(func(c *metrics.Config) { c.Buckets = []float64{1} })
	for i := range 1002 {
		m.Observe(transport.Event{Kind: transport.KindCall, Host: "api.test", Route: fmt.Sprint("/", i), Method: "GET", Status: 200, Outcome: transport.OutcomeFresh})
	}
	assert.Contains(t, scrape(t, m), `route_calls_total{code="200",host="api.test",outcome="fresh",route="other"} 2`)
}

func TestCollectorDoesNotKeepAClientAlive(t *testing.T) {
	m := metrics.New()
	rt := resilienthttp.New(stub.Reply(200, "", "Cache-Control", "public, max-age=60"), resilienthttp.WithObserver(m), resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
		p.Timeout.Disabled = true // a stopped timer may outlive its call for a while
	}))
	stub.Get(t.Context(), rt, stub.URL)
	assert.Contains(t, scrape(t, m), "cache_entries 1")
	runtime.KeepAlive(rt)
	runtime.GC()
	assert.Contains(t, scrape(t, m), "cache_entries 0")
}

func BenchmarkObserve(b *testing.B) {
	call := transport.Event{Kind: transport.KindCall, Method: "GET", Status: 200, Outcome: transport.OutcomeFresh}
	onRoute := call
	onRoute.Route = "GET /items/{id}"
	for name, e := range map[string]transport.Event{"call": call, "route": onRoute, "refusal": {Kind: transport.KindRefusal, Reason: transport.ReasonShed}} {
		for _, hosts := range []int{1, 100, 1000} {
			b.Run(fmt.Sprintf("%s/hosts=%d", name, hosts), func(b *testing.B) {
				m, events := metrics.New(), slices.Repeat([]transport.Event{e}, hosts)
				for i := range events {
					events[i].Host = fmt.Sprintf("%d.test", i)
				}
				for i := 0; b.Loop(); i++ {
					m.Observe(events[i%hosts])
				}
			})
		}
	}
}

func TestBadConfigPanics(t *testing.T) {
	assert.PanicsWithError(t, "resilienthttp: metrics.Config.Buckets is [2 1], must be in increasing order", func() {
		metrics.New(func(c *metrics.Config) { c.Buckets = []float64{2, 1} })
	})
}

func TestEndpointsHaveBoundedLabels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := metrics.New(func(c *metrics.Config) { c.MaxEndpoints = 1 })
		rt := resilienthttp.New(stub.Func(func(req *http.Request) (*http.Response, error) {
			return stub.Status(map[bool]int{true: 503, false: 200}[req.URL.Host == "a.test"])(req)
		}), resilienthttp.WithObserver(m), resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
			p.Balance.Endpoints = []string{"http://a.test", "http://b.test", "http://c.test"}
		}))
		for range 100 {
			stub.Get(t.Context(), rt, stub.URL)
		}
		assert.Subset(t, scrape(t, m), []string{
			`endpoint_state{endpoint="http://a.test",host="api.test",state="resting"} 1`,
			`endpoint_state{endpoint="other",host="api.test",state="well"} 2`,
			`endpoint_in_flight{endpoint="other",host="api.test"} 0`,
			`endpoint_changes_total{host="api.test",reason="failing"} 1`,
		})
		runtime.KeepAlive(rt)
	})
}

func BenchmarkScrape(b *testing.B) {
	for _, hosts := range []int{1, 100, 1000} {
		m, registry := metrics.New(), prometheus.NewRegistry()
		registry.MustRegister(m)
		rt := resilienthttp.New(stub.Status(200), resilienthttp.WithObserver(m))
		for i := range hosts {
			stub.Get(b.Context(), rt, fmt.Sprintf("https://%d.test", i))
		}
		handler, series := promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), make(chan prometheus.Metric, 100_000)
		for _, through := range []struct {
			name   string
			scrape func()
		}{
			{"collector", func() {
				for m.Collect(series); len(series) > 0; {
					<-series
				}
			}},
			{"registry", func() { _, _ = registry.Gather() }},
			{"handler", func() { handler.ServeHTTP(&httptest.ResponseRecorder{}, httptest.NewRequest(http.MethodGet, "/", nil)) }},
		} {
			b.Run(fmt.Sprintf("hosts=%d/%s", hosts, through.name), func(b *testing.B) {
				through.scrape() // the first one creates the counters that start at 0
				for b.Loop() {
					through.scrape()
				}
			})
		}
		runtime.KeepAlive(rt)
	}
}

func TestEndpointsThatAreGoneGiveUpTheirLabels(t *testing.T) {
	m := metrics.New(func(c *metrics.Config) { c.MaxEndpoints = 1 })
	rt := resilienthttp.New(stub.Status(200), resilienthttp.WithObserver(m))
	for _, replica := range []string{"http://old.test", "http://new.test"} {
		require.NoError(t, rt.Reload(resilienthttp.WithHost("api.test", func(p *resilienthttp.Policy) { p.Balance.Endpoints = []string{replica} })))
		stub.Get(t.Context(), rt, stub.URL)
		assert.Contains(t, scrape(t, m), `endpoint_state{endpoint="`+replica+`",host="api.test",state="well"} 1`)
	}
	runtime.KeepAlive(rt)
}

func TestRouteUnderAWildcardIsCountedForEachHost(t *testing.T) {
	m := metrics.New()
	rt := resilienthttp.New(stub.Status(200), resilienthttp.WithObserver(m), resilienthttp.WithRoute("*.test", "/items", nil))
	for _, url := range []string{"https://a.test/items", "https://b.test/items", "https://b.test/items", "https://b.test/"} {
		stub.Get(t.Context(), rt, url)
	}
	assert.Subset(t, scrape(t, m), []string{
		`route_calls_total{code="200",host="a.test",outcome="fresh",route="/items"} 1`,
		`route_calls_total{code="200",host="b.test",outcome="fresh",route="/items"} 2`,
		`route_call_duration_seconds_count{host="b.test",route="/items"} 2`,
		`calls_total{code="200",host="b.test",method="GET",outcome="fresh"} 3`,
	})
}
