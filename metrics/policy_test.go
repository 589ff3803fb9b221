package metrics_test

import (
	"crypto/sha256"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/metrics"
	"github.com/resilienthttp/resilienthttp/policyfile"
)

func TestSeriesOfRoutesAndReloads(t *testing.T) {
	m := metrics.New()
	rt := resilienthttp.New(stub.Status(200), resilienthttp.WithObserver(m), resilienthttp.WithRoute("api.test", "GET /items/{id}", nil))
	for _, path := range []string{"/1", "/2", ""} {
		stub.Get(t.Context(), rt, stub.URL+path)
	}
	assert.Error(t, rt.Reload(resilienthttp.WithError(assert.AnError)))
	assert.Subset(t, scrape(t, m), []string{
		`calls_total{code="200",host="api.test",method="GET",outcome="fresh"} 3`,
		`route_calls_total{code="200",host="api.test",outcome="fresh",route="GET /items/{id}"} 2`,
		`route_call_duration_seconds_count{host="api.test",route="GET /items/{id}"} 2`,
		`policy_reloads_total{reason="error"} 1`, `policy_reload_failing 1`,
	})
	assert.NoError(t, rt.Reload())
	assert.Subset(t, scrape(t, m), []string{`policy_reloads_total{reason="applied"} 1`, `policy_reload_failing 0`})
}

func TestHashOfThePolicyFileIsALabel(t *testing.T) {
	const text = "default: {retry: {max_attempts: 2}}"
	file, err := policyfile.Parse([]byte(text))
	require.NoError(t, err)
	hash := fmt.Sprintf("%.6x", sha256.Sum256([]byte(text)))
	m := metrics.New()
	rt := resilienthttp.New(stub.Status(200), resilienthttp.WithObserver(m), file)
	assert.Contains(t, scrape(t, m), `policy_info{hash="`+hash+`"} 1`)
	require.NoError(t, rt.Reload())
	assert.NotContains(t, strings.Join(scrape(t, m), " "), "policy_info")
	runtime.KeepAlive(rt)
}
