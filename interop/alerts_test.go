package interop

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/metrics"
)

// incident is eleven minutes in which a client makes five calls a second.
type incident struct {
	policy resilienthttp.Option
	// request returns the method and path of the nth call, or "" for none. By default it is GET /items.
	request func(n int) string
	// answer returns how the host answers a request for the nth call, or nil for a 200.
	answer func(n int, req *http.Request) stub.Func
	alerts []string // all that fire at the end
}

// The alerts are given what a real client exports, so a wrong name or label cannot pass.
func TestIncidentsRaiseTheirAlerts(t *testing.T) {
	type policy = resilienthttp.Policy
	oneIn := func(every int, request string) func(int) string {
		return func(n int) string { return map[bool]string{true: request, false: "GET /items"}[n%every == 0] }
	}
	when := func(bad func(int, *http.Request) bool, then stub.Func) func(int, *http.Request) stub.Func {
		return func(n int, req *http.Request) stub.Func { return map[bool]stub.Func{true: then}[bad(n, req)] }
	}
	isExport := func(_ int, req *http.Request) bool { return req.URL.Path == "/export" }
	byTenant := resilienthttp.WithDefault(func(p *policy) { p.Partition = func(r *http.Request) string { return r.Header.Get("X-Tenant") } })
	replicas := resilienthttp.WithDefault(func(p *policy) { p.Balance.Endpoints = []string{"http://a.test", "http://b.test"} })
	replicaDown := when(func(_ int, req *http.Request) bool { return req.URL.Host == "a.test" }, stub.Reset())

	for name, in := range map[string]incident{
		"all is well": {policy: replicas},
		"half of a few POSTs get a 500": {
			request: oneIn(50, "POST /items"), answer: when(func(n int, _ *http.Request) bool { return n%100 == 0 }, stub.Status(500)),
			alerts: []string{"CallsFailing"},
		},
		"the limiter refuses 68%": {
			policy: resilienthttp.WithDefault(func(p *policy) { p.Limiter.Rate, p.Limiter.MaxWait = 1.6, 0 }),
			alerts: []string{"CallsRefused"},
		},
		"one small route always times out": {
			policy:  resilienthttp.WithRoute("api.test", "/export", func(p *policy) { p.Timeout.Total = time.Second }),
			request: oneIn(200, "GET /export"), answer: when(isExport, stub.Hang()),
			alerts: []string{"RouteFailing"},
		},
		"a route's own breaker is open": {
			policy:  resilienthttp.WithRoute("api.test", "/export", func(p *policy) { p.Breaker.Failures = 3 }),
			request: oneIn(200, "GET /export"), answer: when(isExport, stub.Status(503)),
			alerts: []string{"BreakerOpen", "RouteFailing"},
		},
		"the host is down for every tenant": {
			policy: byTenant, answer: when(func(int, *http.Request) bool { return true }, stub.Reset()),
			alerts: []string{"BreakerOpen", "CallsFailing", "CallsRefused"},
		},
		"the host is down for one tenant of 25": {
			policy: byTenant, answer: when(func(_ int, req *http.Request) bool { return req.Header.Get("X-Tenant") == "7" }, stub.Reset()),
		},
		"a replica stays down": {policy: replicas, answer: replicaDown, alerts: []string{"EndpointResting"}},
		"traffic stops while a replica restarts": {
			policy: replicas, answer: replicaDown,
			request: func(n int) string { return map[bool]string{true: "GET /items"}[n < 50] },
		},
	} {
		t.Run(name, func(t *testing.T) {
			var series []map[string]string
			synctest.Test(t, func(t *testing.T) { series = in.play(t) })
			var firing []map[string]any
			for _, alert := range in.alerts {
				firing = append(firing, map[string]any{"labels": fmt.Sprintf(`{alertname="ResilientHTTP%s"}`, alert), "value": 1})
			}
			rules, err := filepath.Abs("../monitoring/alerts.yml")
			require.NoError(t, err)
			file, err := json.Marshal(map[string]any{"rule_files": []string{rules}, "tests": []any{map[string]any{
				"interval": "1m", "input_series": series,
				"promql_expr_test": []any{map[string]any{"expr": `group by (alertname) (ALERTS{alertstate="firing"})`, "eval_time": "11m", "exp_samples": firing}},
			}}})
			require.NoError(t, err)
			promtool(t, "", "test", "rules", writeFile(t, "incident.yml", file))
		})
	}
}

type callNumber struct{}

// play returns what a scrape finds each minute, as promtool's input series.
func (in incident) play(t *testing.T) (series []map[string]string) {
	m, registry := metrics.New(), prometheus.NewRegistry()
	registry.MustRegister(m)
	rt := resilienthttp.New(stub.Func(func(req *http.Request) (*http.Response, error) {
		if in.answer != nil {
			if answer := in.answer(req.Context().Value(callNumber{}).(int), req); answer != nil {
				return answer(req)
			}
		}
		return stub.Status(200)(req)
	}), resilienthttp.WithObserver(m), in.policy)

	const perMinute = 300
	values := map[string]string{}
	for n := range 11*perMinute + 1 {
		request := "GET /items"
		if in.request != nil {
			request = in.request(n)
		}
		if method, path, ok := strings.Cut(request, " "); ok {
			ctx := context.WithValue(t.Context(), callNumber{}, n)
			go stub.Do(rt, stub.Request(ctx, method, "https://api.test"+path, "", "X-Tenant", strconv.Itoa(n%25)))
		}
		time.Sleep(time.Minute / perMinute)
		if n%perMinute == 0 {
			scraped := httptest.NewRecorder()
			promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(scraped, httptest.NewRequest(http.MethodGet, "/", nil))
			for line := range strings.Lines(scraped.Body.String()) {
				if name, value, ok := strings.Cut(strings.TrimSpace(line), "} "); ok {
					values[name+"}"] = cmp.Or(values[name+"}"], strings.Repeat("_ ", n/perMinute)) + value + " "
				}
			}
		}
	}
	time.Sleep(time.Minute) // for the last calls to end
	for name, all := range values {
		series = append(series, map[string]string{"series": name, "values": strings.TrimSpace(all)})
	}
	return series
}
