package bench

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"runtime"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/sim"
	"github.com/resilienthttp/resilienthttp/metrics"
	"github.com/resilienthttp/resilienthttp/status"
)

var (
	healthy   = workload{download: kib}
	timely    = workload{download: kib, deadline: true}
	oneHost   = workload{download: kib, hosts: 1}
	manyHosts = workload{download: kib, hosts: 10_000}
	crowd     = workload{download: kib, callers: 64}
	loopback  = workload{download: kib, callers: 32, wire: http1}
)

// A subject is a contender under a workload.
type subject struct {
	workload
	wrap sim.Contender
}

func (s subject) start(tb testing.TB) runner { return s.rig(tb).start(tb, s.wrap) }

// A comparison makes a figure from our timing and a rival's, each beside the
// bare base under the same workload. It also returns the two values it compared.
type comparison func(our, ourBase, rival, rivalBase timing) (figure float64, ourValue, rivalValue any)

func overheadRatio(our, ourBase, rival, rivalBase timing) (float64, any, any) {
	our, rival = our.above(ourBase), rival.above(rivalBase)
	return our.over(rival), our, rival
}

func timeRatio(our, _, rival, _ timing) (float64, any, any) { return our.over(rival), our, rival }

func addedAllocs(our, ourBase, rival, rivalBase timing) (float64, any, any) {
	added := our.above(ourBase).wholeAllocs()
	return float64(added), added, rival.above(rivalBase).wholeAllocs()
}

// costs are the targets for a healthy call. In each, less is better. Zero is no target.
var costs = []struct {
	name, about string
	our, rival  subject
	compare     comparison
	atMost      float64
}{
	{"same", "overhead with the same layers, against failsafe", subject{healthy, ours(noCache)}, subject{healthy, failsafe}, overheadRatio, 0.6},
	{"floor", "one context, one timer and one request copy and nothing else, against failsafe", subject{healthy, floor}, subject{healthy, failsafe}, overheadRatio, 0},
	{"deadline", "overhead with the same layers when callers set a 10 s deadline, against failsafe", subject{timely, ours(noCache)}, subject{timely, failsafe}, overheadRatio, 0.5},
	{"allocs", "allocations that those layers add, beside failsafe", subject{healthy, ours(noCache)}, subject{healthy, failsafe}, addedAllocs, 10},
	{"crowd", "overhead with the same layers and 64 callers, against failsafe", subject{crowd, ours(noCache)}, subject{crowd, failsafe}, overheadRatio, 0.5},
	{"metrics", "overhead with metrics, against failsafe under promhttp", subject{healthy, oursWithMetrics}, subject{healthy, failsafeWithMetrics}, overheadRatio, 0.55},
	{"defaults", "overhead with the stale cache, against failsafe without one", subject{healthy, ours(maxStale)}, subject{healthy, failsafe}, overheadRatio, 1},
	{"unstored", "overhead with the defaults when the answer is not offered for reuse, against the same layers", subject{healthy, defaults.wrap}, subject{healthy, ours(noCache)}, overheadRatio, 1.1},
	{"loopback", "time a call for `New(nil)` and 32 callers on HTTP/1.1, against failsafe over `DefaultTransport`", subject{loopback, oursOverOwnPool}, subject{loopback, failsafeOverDefault}, timeRatio, 0.5},
	{"pool", "the same, against a bare transport with a tuned pool", subject{loopback, oursOverOwnPool}, subject{loopback, sim.Plain}, timeRatio, 1 / 0.9},
	{"refusal", "time of a refusal by an open classic breaker, against a healthy call", subject{workload{wire: broken}, ours(classicBreaker)}, subject{healthy, defaults.wrap}, timeRatio, 0.5},
	{"endpoints", "overhead with 5 endpoints, against none", subject{healthy, ours(noCache, endpoints(5))}, subject{healthy, ours(noCache)}, overheadRatio, 1.2},
	{"routes", "overhead with 100 routes, against none", subject{healthy, routes(100, resilienthttp.WithDefault(noCache))}, subject{healthy, ours(noCache)}, overheadRatio, 1.2},
	{"status", "overhead with the status page, against none", subject{healthy, oursWithStatus}, subject{healthy, ours(noCache)}, overheadRatio, 0},
	{"hosts", "overhead with 10,000 hosts in rotation, against one host", subject{manyHosts, ours(noCache)}, subject{oneHost, ours(noCache)}, overheadRatio, 2},
}

// classicBreaker refuses at once. The automatic one takes as long as the failures did.
func classicBreaker(p *resilienthttp.Policy) { p.Breaker.Failures, p.Breaker.Cooldown = 5, time.Hour }

func oursWithStatus(base http.RoundTripper) http.RoundTripper {
	return resilienthttp.New(base, resilienthttp.WithDefault(noCache), resilienthttp.WithObserver(status.New()))
}

// floor does the least that any transport must do to be able to cut a call.
func floor(base http.RoundTripper) http.RoundTripper { return cuttable{base} }

type cuttable struct{ next http.RoundTripper }

func (c cuttable) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(req.Context())
	defer cancel()
	defer time.AfterFunc(10*time.Second, cancel).Stop()
	return c.next.RoundTrip(req.WithContext(ctx))
}

// bare returns the workload with nothing above its base. A broken host is never
// refused there, so the healthy one stands in.
func (w workload) bare(tb testing.TB) runner {
	if w.wire == broken {
		w = healthy
	}
	return w.rig(tb).start(tb, sim.Plain)
}

func costTable(t *testing.T, tab *table) {
	tab.head = []string{"Case", "resilienthttp", "Against", "Figure", "Target", "Result"}
	for _, c := range costs {
		t.Run(c.name, func(t *testing.T) {
			timings := interleave(41, c.our.start(t), c.our.bare(t), c.rival.start(t), c.rival.bare(t))
			figure, our, rival := c.compare(timings[0], timings[1], timings[2], timings[3])
			var target, result string
			if c.atMost > 0 {
				target, result = "≤ "+short(c.atMost), verdict(figure <= c.atMost)
			}
			tab.add("`"+c.name+"`: "+c.about, fmt.Sprint(our), fmt.Sprint(rival), short(figure), target, result)
		})
	}
	t.Run("memory", func(t *testing.T) {
		runtime.GC()
		before := memStats().HeapAlloc
		run := manyHosts.rig(t).start(t, ours(noCache))
		runtime.GC()
		each := (float64(memStats().HeapAlloc) - float64(before)) / float64(manyHosts.hosts) / kib
		runtime.KeepAlive(run)
		tab.add("`memory`: KiB held for each of those hosts", short(each), "", short(each), "≤ 4", verdict(each <= 4))
	})
	t.Run("scrape", func(t *testing.T) {
		tab.add("`scrape`: time to gather the metrics of 100 hosts", interleave(21, scraper(t))[0].String(), "", "", "", "")
	})
}

func short(figure float64) string { return fmt.Sprint(math.Round(figure*100) / 100) }

func scraper(tb testing.TB) runner {
	collector, registry := metrics.New(), prometheus.NewRegistry()
	registry.MustRegister(collector)
	client := workload{download: kib, hosts: 100}.rig(tb).start(tb, func(base http.RoundTripper) http.RoundTripper {
		return resilienthttp.New(base, resilienthttp.WithObserver(collector))
	})
	return func(n int) {
		for range n {
			_, err := registry.Gather()
			require.NoError(tb, err)
		}
		runtime.KeepAlive(client)
	}
}

func BenchmarkCost(b *testing.B) {
	for _, c := range costs {
		b.Run(c.name+"/ours", func(b *testing.B) { benchmark(b, c.our.start(b)) })
		b.Run(c.name+"/against", func(b *testing.B) { benchmark(b, c.rival.start(b)) })
	}
	b.Run("scrape", func(b *testing.B) { benchmark(b, scraper(b)) })
}

func benchmark(b *testing.B, run runner) {
	b.ReportAllocs()
	b.ResetTimer()
	run(b.N)
}
