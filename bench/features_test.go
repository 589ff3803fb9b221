package bench

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/sim"
	"github.com/resilienthttp/resilienthttp/limiter"
)

// features has each feature on a small and on a large input, and inputs that the defaults must look through.
var features = []struct {
	name string
	subject
}{
	{"defaults", subject{healthy, defaults.wrap}},
	{"deep-path", subject{workload{download: kib, target: strings.Repeat("/segment", 30)}, defaults.wrap}},
	{"query-5", subject{workload{download: kib, target: query(5)}, defaults.wrap}},
	{"query-200", subject{workload{download: kib, target: query(200)}, defaults.wrap}},
	{"post", subject{workload{upload: 100, download: kib}, defaults.wrap}},
	{"post-40-headers", subject{workload{upload: 100, download: kib, headers: 40}, defaults.wrap}},
	{"private-answer", subject{workload{download: kib, answer: apiHeader("no-cache, no-store, must-revalidate")}, defaults.wrap}},
	{"reusable-answer", subject{workload{download: kib, answer: apiHeader("public, max-age=60")}, defaults.wrap}},
	{"reusable-512KiB", subject{workload{download: 512 * kib, answer: apiHeader("public, max-age=60")}, defaults.wrap}},
	{"reusable-distinct", subject{workload{download: kib, answer: apiHeader("public, max-age=60"), distinct: true, warmup: 30_000}, defaults.wrap}},
	{"new-hosts", subject{workload{download: kib, hosts: 30_000}, defaults.wrap}},
	{"endpoints-2", subject{healthy, ours(endpoints(2))}},
	{"endpoints-250", subject{healthy, ours(endpoints(250))}},
	{"weights-2", subject{healthy, ours(endpoints(2), canary)}},
	{"weights-1000", subject{healthy, ours(endpoints(1000), canary)}},
	{"affinity-2", subject{workload{download: kib, tenants: 2000}, ours(endpoints(2), sticky)}},
	{"affinity-1000", subject{workload{download: kib, tenants: 2000}, ours(endpoints(1000), sticky)}},
	{"path-prefix", subject{workload{download: kib, answer: linkHeader}, ours(func(p *resilienthttp.Policy) { p.Balance.Endpoints = []string{"http://replica.test/v2"} })}},
	{"connection-age", subject{healthy, ours(func(p *resilienthttp.Policy) { p.MaxConnectionAge = time.Minute })}},
	{"patience", subject{healthy, ours(patience)}},
	{"observe-only", subject{healthy, ours(observing)}},
	{"observe-only-rate", subject{healthy, ours(observing, paced)}},
	{"observe-only-refused", subject{healthy, ours(observing, func(p *resilienthttp.Policy) { p.Limiter.Rate = 1 })}},
	{"routes-2", subject{healthy, routes(2)}},
	{"routes-5000", subject{healthy, routes(5000)}},
	{"tenants-2", subject{workload{download: kib, tenants: 2}, ours(byTenant)}},
	{"tenants-2000", subject{workload{download: kib, tenants: 2000, warmup: 2000}, ours(byTenant)}},
	{"tenants-2000-paced", subject{workload{download: kib, tenants: 2000, warmup: 2000}, ours(byTenant, paced)}},
	{"tenants-50000", subject{workload{download: kib, tenants: 50_000, warmup: 5000}, ours(byTenant)}},
	{"coalesce", subject{healthy, ours(coalescing)}},
	{"coalesce-64-callers", subject{crowd, ours(coalescing)}},
	{"coalesce-512KiB", subject{workload{download: 512 * kib, callers: 64}, ours(coalescing)}},
	{"rate", subject{healthy, ours(paced)}},
	{"windows", subject{healthy, ours(func(p *resilienthttp.Policy) { p.Limiter.Windows = []limiter.Window{{Count: 1e9, Per: time.Minute}} })}},
	{"follow-no-quota", subject{workload{download: kib, answer: apiHeader("no-store")}, ours(following)}},
	{"follow-quota", subject{workload{download: kib, answer: quotaHeader}, ours(following)}},
	{"hedge", subject{healthy, ours(func(p *resilienthttp.Policy) { p.Retry.Hedge.Enabled = true })}},
	{"adaptive", subject{healthy, ours(func(p *resilienthttp.Policy) { p.Bulkhead.Adaptive = true })}},
	{"classic-breaker", subject{healthy, ours(classicBreaker)}},
	{"generated-key", subject{workload{upload: 100, download: kib}, ours(func(p *resilienthttp.Policy) { p.Retry.GenerateKeys = true })}},
	{"deadline-header", subject{timely, ours(func(p *resilienthttp.Policy) { p.Deadline.Enabled = true })}},
	{"wrap-attempt", subject{healthy, ours(func(p *resilienthttp.Policy) { p.WrapAttempt = sim.Plain })}},
	{"logger", subject{healthy, with(resilienthttp.WithLogger(slog.New(slog.DiscardHandler)))}},
	{"explain", subject{workload{download: kib, within: explained}, defaults.wrap}},
}

func query(parameters int) string {
	target := "/items?q=resilient+client"
	for i := 1; i < parameters; i++ {
		target += fmt.Sprintf("&filter_%d=value%d", i, i)
	}
	return target
}

// apiHeader returns the headers that a web API usually adds to its answers.
func apiHeader(cacheControl string) http.Header {
	return http.Header{
		"Cache-Control": {cacheControl}, "Date": {time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)},
		"Vary": {"Accept, Accept-Encoding"}, "Server": {"nginx"}, "X-Request-Id": {"7f3a9c0e"}, "X-Frame-Options": {"deny"},
		"Strict-Transport-Security": {"max-age=31536000"}, "X-Content-Type-Options": {"nosniff"}, "Access-Control-Allow-Origin": {"*"},
	}
}

// linkHeader names an endpoint, which the balancer must rewrite.
var linkHeader = http.Header{"Link": {`<http://replica.test/v2/items?page=2>; rel="next"`}, "Set-Cookie": {"session=1; Path=/v2; HttpOnly"}}

var quotaHeader = http.Header{"X-Ratelimit-Limit": {"1000000000"}, "X-Ratelimit-Remaining": {"999999999"}, "X-Ratelimit-Reset": {"60"}}

// routes has the call match the last of its n routes.
func routes(n int, opts ...resilienthttp.Option) sim.Contender {
	for i := range n - 1 {
		opts = append(opts, resilienthttp.WithRoute("*.test", fmt.Sprintf("GET /v%d/{id}", i), nil))
	}
	return with(append(opts, resilienthttp.WithRoute("*.test", "/", nil))...)
}

func endpoints(n int) func(*resilienthttp.Policy) {
	return func(p *resilienthttp.Policy) {
		for i := range n {
			p.Balance.Endpoints = append(p.Balance.Endpoints, fmt.Sprintf("http://replica%d.test", i))
		}
	}
}

// canary gives the first endpoint a weight of its own.
func canary(p *resilienthttp.Policy) { p.Balance.Weights = map[string]int{p.Balance.Endpoints[0]: 19} }

func sticky(p *resilienthttp.Policy) {
	p.Balance.Affinity = func(req *http.Request) string { return req.Header.Get("X-Tenant") }
}

func observing(p *resilienthttp.Policy) { p.ObserveOnly = true }

func byTenant(p *resilienthttp.Policy) {
	p.Partition = func(req *http.Request) string { return req.Header.Get("X-Tenant") }
}

func paced(p *resilienthttp.Policy)      { p.Limiter.Rate = 1e9 }
func following(p *resilienthttp.Policy)  { p.Limiter.FollowServer = true }
func coalescing(p *resilienthttp.Policy) { p.Coalesce.Enabled, p.Fallback.Key = true, oneCaller }

func oneCaller(*http.Request) string { return "" }

func explained(ctx context.Context) context.Context {
	ctx, _ = resilienthttp.Explain(ctx)
	return ctx
}

// featuresTable gives the time and the allocations that are added to the bare base, beside those of failsafe, which has no such features.
func featuresTable(t *testing.T, tab *table) {
	tab.head = []string{"Case", "Overhead", "Against failsafe", "Allocations"}
	for _, f := range features {
		t.Run(f.name, func(t *testing.T) {
			timings := interleave(9, f.start(t), subject{f.workload, failsafe}.start(t), f.bare(t))
			our := timings[0].above(timings[2])
			tab.add("`"+f.name+"`", our.String(), short(our.over(timings[1].above(timings[2]))), fmt.Sprint(our.wholeAllocs()))
		})
	}
}

func BenchmarkFeatures(b *testing.B) {
	for _, f := range features {
		b.Run(f.name, func(b *testing.B) { benchmark(b, f.start(b)) })
	}
}
