package redislimit_test

import (
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/redistest"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/limiter/redislimit"
)

// BenchmarkThousandReplicas measures the load on the server from 1,000 limiters
// in one process, under a limit of 1,000 a second. Run it with -benchtime 1x.
func BenchmarkThousandReplicas(b *testing.B) {
	const replicas, length = 1000, 10 * time.Second
	for _, bc := range []struct {
		name    string
		offered float64 // by each replica
		edit    func(*limiter.Config)
	}{
		{"under the limit", 0.8, nil},
		{"under the limit, with a window", 0.8, func(c *limiter.Config) { c.Windows = []limiter.Window{{Count: 5000, Per: 5 * time.Second}} }},
		{"three times the limit", 3, nil},
		{"three times the limit, never waiting", 3, func(c *limiter.Config) { c.MaxWait = 0 }},
	} {
		b.Run(bc.name, func(b *testing.B) {
			server := redistest.Start(b)
			store, err := redislimit.Open(b.Context(), server.URL)
			require.NoError(b, err)
			defer store.Close() //nolint:errcheck // the server goes too

			var sent atomic.Int64
			cpu, end := cpuSeconds(b, server), time.Now().Add(length)
			host := stub.Func(func(req *http.Request) (*http.Response, error) {
				if time.Now().Before(end) {
					sent.Add(1)
				}
				return stub.Status(http.StatusOK)(req)
			})
			var wg sync.WaitGroup
			for range replicas {
				rt := limiter.New(host, func(c *limiter.Config) {
					c.Rate, c.Burst, c.MaxWait, c.Fleet = 1000, 100, 5*time.Second, limiter.Fleet{Store: store, Strict: true}
				}, bc.edit)
				gap := func() time.Duration { return time.Duration(rand.ExpFloat64() / bc.offered * float64(time.Second)) }
				wg.Go(func() {
					for at := time.Now().Add(gap()); at.Before(end); at = at.Add(gap()) {
						time.Sleep(time.Until(at))
						wg.Go(func() { stub.Get(b.Context(), rt, stub.URL) })
					}
				})
			}
			time.Sleep(time.Until(end))
			trips := server.Scripts()
			cpu = cpuSeconds(b, server) - cpu
			b.ReportMetric(float64(server.Client.MemoryUsage(b.Context(), key).Val()), "key-bytes")
			wg.Wait()

			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(sent.Load())/length.Seconds(), "requests/s")
			b.ReportMetric(float64(trips)/length.Seconds(), "trips/s")
			b.ReportMetric(1e6*cpu/float64(trips), "cpu-µs/trip")
			b.ReportMetric(100*cpu/length.Seconds(), "%-of-a-core")
		})
	}
}

func cpuSeconds(b *testing.B, server *redistest.Server) (sum float64) {
	info := server.Client.InfoMap(b.Context(), "cpu")
	for _, name := range []string{"used_cpu_user", "used_cpu_sys"} {
		seconds, err := strconv.ParseFloat(info.Item("CPU", name), 64)
		require.NoError(b, err)
		sum += seconds
	}
	return sum
}
