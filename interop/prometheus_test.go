package interop

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/program"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/metrics"
)

func promtool(t *testing.T, input string, args ...string) {
	cmd := exec.CommandContext(t.Context(), program.Find(t, "promtool", "prometheus"), args...)
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	assert.NoError(t, err, "%s", output)
}

func TestAlertsFireWhenTheyShould(t *testing.T) {
	promtool(t, "", "test", "rules", "../monitoring/alerts_test.yml")
}

func TestPrometheusFollowsAClientThroughAnOutage(t *testing.T) {
	path := program.Find(t, "prometheus", "prometheus")
	t.Parallel()
	s := startShop(t)
	p := startPrometheus(t, path, s.metricsAddr)
	host := fmt.Sprintf("host=%q", s.catalogAddr)
	p.await(t, `resilienthttp_breaker_state{state="closed",`+host+`} == 1`)
	p.await(t, `rate(resilienthttp_calls_total{outcome="fresh",code="200",`+host+`}[1m]) > 0`)

	s.catalog.failures.Store(outage)
	p.await(t, `resilienthttp_breaker_state{state="open",`+host+`} == 1`)
	p.await(t, `rate(resilienthttp_calls_total{outcome="stale",code="200",`+host+`}[1m]) > 0`)

	t.Run("promtool finds no fault in the metrics", func(t *testing.T) {
		exposed := stub.Get(t.Context(), http.DefaultTransport, "http://"+s.metricsAddr).Content
		require.Contains(t, exposed, "resilienthttp_calls_total")
		promtool(t, exposed, "check", "metrics")
	})
	t.Run("the condition of each alert is met", func(t *testing.T) {
		alerts := regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(readMonitoring(t, "alerts.yml"), -1)
		require.NotEmpty(t, alerts)
		for _, alert := range alerts {
			host := `host!=""`
			if alert[1] == "ResilientHTTPPolicyReloadFailing" {
				host = `host=""`
			}
			p.await(t, fmt.Sprintf(`ALERTS{alertname=%q,job="shop",client="default",%s}`, alert[1], host))
		}
	})
	t.Run("each query of the dashboard finds data", func(t *testing.T) {
		for _, query := range dashboardQueries(t) {
			p.await(t, query)
		}
	})

	s.catalog.failures.Store(0)
	p.await(t, `resilienthttp_breaker_transitions_total{to="closed",`+host+`} > 0`)
	p.await(t, `increase(resilienthttp_breaker_transitions_total{from="closed",`+host+`}[5m]) > 0`) // the first opening
}

func readMonitoring(t *testing.T, name string) string {
	content, err := os.ReadFile(filepath.Join("../monitoring", name))
	require.NoError(t, err)
	return string(content)
}

// dashboardQueries returns the queries of the panels and the variables, as Grafana would fill them in.
func dashboardQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct{ Targets []struct{ Expr string } }
	}
	filled := strings.NewReplacer("$job", "shop", "$client", "default", "$host", ".*", "$__rate_interval", "1m").
		Replace(readMonitoring(t, "dashboard.json"))
	require.NoError(t, json.Unmarshal([]byte(filled), &dashboard))
	require.NotEmpty(t, dashboard.Panels)

	labelValues := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`)
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, labelValues.ReplaceAllString(variable.Query, `count by ($2) ($1) unless on ($2) vector(1)`))
		}
	}
	for _, panel := range dashboard.Panels {
		require.NotEmpty(t, panel.Targets)
		for _, target := range panel.Targets {
			queries = append(queries, "("+target.Expr+") >= 0") // which NaN is not
		}
	}
	return queries
}

// shop is a program that calls a catalog, a host that is broken, one that is too busy and one that cuts its bodies.
type shop struct {
	catalog                  *faulty
	catalogAddr, metricsAddr string
}

type brokenStore struct{}

func (brokenStore) Book(context.Context, limiter.Booking) ([]time.Duration, time.Duration, error) {
	return nil, 0, io.ErrUnexpectedEOF
}

func startShop(t *testing.T) *shop {
	s := &shop{catalog: &faulty{HandlerFunc: hello}}
	catalog := serve(t, s.catalog.serve)
	broken := serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
	busy := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(20 * time.Millisecond)
		w.Header().Set("Cache-Control", "no-store")
	})
	shareable := serve(t, func(http.ResponseWriter, *http.Request) { time.Sleep(20 * time.Millisecond) })
	slow := serve(t, func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() })
	cutting := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("ETag", `"1"`)
		w.Header().Set("Content-Length", "1") // and no byte follows
	})

	m, registry := metrics.New(), prometheus.NewPedanticRegistry()
	registry.MustRegister(m)
	s.catalogAddr = catalog.Listener.Addr().String()
	s.metricsAddr = serve(t, promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP).Listener.Addr().String()

	rt := newTransport(t, catalog, resilienthttp.WithObserver(m),
		resilienthttp.WithHost(catalog.URL, func(p *resilienthttp.Policy) { p.Limiter.Rate, p.Limiter.Burst = 20, 1 }),
		resilienthttp.WithHost(broken.URL, func(p *resilienthttp.Policy) { p.Breaker.ObserveOnly, p.Retry.MaxDelay = true, time.Millisecond }),
		resilienthttp.WithHost("balanced.test", func(p *resilienthttp.Policy) { p.Balance.Endpoints = []string{broken.URL, busy.URL} }),
		resilienthttp.WithRoute(slow.URL, "GET /", nil),
		resilienthttp.WithHost("shared.test", func(p *resilienthttp.Policy) { p.Balance.Endpoints, p.Coalesce.Enabled = []string{shareable.URL}, true }),
		resilienthttp.WithHost(cutting.URL, func(p *resilienthttp.Policy) { p.Limiter.Rate, p.Limiter.Fleet.Store = 1000, brokenStore{} }),
		resilienthttp.WithHost(busy.URL, func(p *resilienthttp.Policy) {
			p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = 1, 1
			p.Retry.Hedge.Enabled, p.Retry.Hedge.Delay = true, time.Millisecond
		}))
	keepCalling(t, 1, func() { stub.GetWithin(5*time.Millisecond, rt, slow.URL) })
	require.Error(t, rt.Reload(resilienthttp.WithHost("no such/host", nil)))
	for url, callers := range map[string]int{catalog.URL: 2, broken.URL: 1, busy.URL: 3, cutting.URL: 1, "http://balanced.test": 1, "http://shared.test": 2} {
		keepCalling(t, callers, func() {
			stub.Get(t.Context(), rt, url)
			time.Sleep(10 * time.Millisecond)
		})
	}
	return s
}

const prometheusConfig = `
global: {scrape_interval: 250ms, evaluation_interval: 250ms}
rule_files: [%q]
scrape_configs: [{job_name: shop, static_configs: [{targets: [%q]}]}]
`

type prometheusAPI string

func startPrometheus(t *testing.T, path, target string) prometheusAPI {
	addr, rules := program.FreeAddr(t), writeFile(t, "alerts.yml", []byte(readMonitoring(t, "alerts.yml")))
	config := writeFile(t, "prometheus.yml", fmt.Appendf(nil, prometheusConfig, rules, target))
	program.Start(t, addr, path, "--config.file="+config, "--web.listen-address="+addr, "--storage.tsdb.path=data", "--log.level=warn")
	return prometheusAPI("http://" + addr + "/api/v1/query")
}

// await waits until query has a result.
func (p prometheusAPI) await(t *testing.T, query string) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		resp, err := http.PostForm(string(p), url.Values{"query": {query}})
		require.NoError(t, err)
		defer resp.Body.Close()
		content, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		assert.Contains(t, string(content), `"result":[{`)
	}, patience, 50*time.Millisecond, "%s", query)
}
