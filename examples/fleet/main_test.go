//go:build unix

package main

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/program"
	"github.com/resilienthttp/resilienthttp/internal/testkit/redistest"
)

func TestMain(m *testing.M) {
	if os.Getenv(roleVariable) != "" {
		main()
		return
	}
	m.Run()
}

func (r *result) sum() (all tally) {
	for _, t := range r.tallies {
		all = tally{all.Failed + t.Failed, all.Bypassed + t.Bypassed}
	}
	return all
}

// So little comes back in a run that only the burst gets through.
func TestReplicasShareOneLimit(t *testing.T) {
	program.Find(t, "redis-server", "redis-server")
	url, stop, err := startRedis(t.Context())
	require.NoError(t, err)
	defer stop()

	p := plan{Limit: 0.001, Burst: 8, Offered: []float64{50, 50, 50, 50}, Length: 400 * time.Millisecond, MaxWait: time.Second}
	alone, err := p.play(t.Context())
	require.NoError(t, err)
	total, each := alone.seen(-time.Hour, time.Hour)
	assert.Equal(t, 32, total)
	assert.Equal(t, []int{8, 8, 8, 8}, each)

	p.Redis = url
	shared, err := p.play(t.Context())
	require.NoError(t, err)
	assert.NotEmpty(t, shared.arrivals)
	assert.LessOrEqual(t, len(shared.arrivals), 8+min(shared.sum().Bypassed, 8), "a busy machine can make Redis miss its deadline")
}

const length = 10 * time.Second

// BenchmarkFleet offers three times a limit of 1,000 a second. What the upstream
// sees is given as a part of the limit plus the burst. Run it with -benchtime 1x.
func BenchmarkFleet(b *testing.B) {
	even, skewed := []float64{750, 750, 750, 750}, []float64{2700, 100, 100, 100}
	for _, bc := range []struct {
		name string
		plan plan
	}{
		{"even", plan{Burst: 100, Offered: even, MaxWait: time.Second}},
		{"nine in ten from one", plan{Burst: 100, Offered: skewed, MaxWait: time.Second}},
		{"defaults", plan{Burst: 1000, Offered: even, MaxWait: 30 * time.Second}},
		{"burst of 1", plan{Burst: 1, Offered: skewed, MaxWait: time.Second}},
		{"never waiting", plan{Burst: 100, Offered: even}},
		{"never waiting, nine in ten from one", plan{Burst: 100, Offered: skewed}},
		{"under the limit", plan{Burst: 100, Offered: []float64{200, 200, 200, 200}, MaxWait: time.Second}},
	} {
		b.Run(bc.name, func(b *testing.B) {
			server, p := redistest.Start(b), bc.plan
			p.Redis, p.Limit, p.Length = server.URL, 1000, length
			r, err := p.play(b.Context())
			require.NoError(b, err)

			total, each := r.seen(0, length)
			calls := server.Scripts()
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(100*float64(total)/(p.Limit*length.Seconds()+float64(p.Burst)), "%-of-limit")
			b.ReportMetric(float64(slices.Min(each))/length.Seconds(), "least-replica/s")
			b.ReportMetric(float64(calls)/float64(len(r.arrivals)), "trips/request")
			b.ReportMetric(float64(r.sum().Failed), "failed")
			b.ReportMetric(float64(r.sum().Bypassed), "bypassed")
		})
	}
}
