package metrics_test

import (
	"net/http"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/metrics"
)

func over(endpoints ...string) resilienthttp.Option {
	return resilienthttp.WithDefault(func(p *resilienthttp.Policy) { p.Balance.Endpoints, p.Timeout.Disabled = endpoints, true })
}

func call(t *testing.T, rt http.RoundTripper, times int) {
	for range times {
		stub.Get(t.Context(), rt, stub.URL)
	}
}

func TestEndpointHasItsAttemptsFailuresAndLatency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := metrics.New()
		rt := resilienthttp.New(stub.NewHost(stub.Status(503), stub.After(250*time.Millisecond, stub.Status(200))), resilienthttp.WithObserver(m), over("http://a.test"))
		call(t, rt, 2)
		for range 2 { // a scrape counts nothing twice
			assert.Subset(t, scrape(t, m), []string{
				`endpoint_attempts_total{endpoint="http://a.test",host="api.test"} 3`,
				`endpoint_failures_total{endpoint="http://a.test",host="api.test"} 1`,
				`endpoint_answers_total{endpoint="http://a.test",host="api.test"} 2`,
				`endpoint_answer_seconds_total{endpoint="http://a.test",host="api.test"} 0.5`,
			})
		}
		runtime.KeepAlive(rt)
	})
}

func TestSharedCounterDoesNotFallWhenAnEndpointLeaves(t *testing.T) {
	m := metrics.New(func(c *metrics.Config) { c.MaxEndpoints = 0 })
	rt := resilienthttp.New(stub.Status(200), resilienthttp.WithObserver(m), over("http://a.test", "http://b.test"))
	call(t, rt, 20)
	assert.Contains(t, scrape(t, m), `endpoint_attempts_total{endpoint="other",host="api.test"} 20`)
	require.NoError(t, rt.Reload(over("http://b.test", "http://c.test")))
	call(t, rt, 3)
	assert.Contains(t, scrape(t, m), `endpoint_attempts_total{endpoint="other",host="api.test"} 23`)
	runtime.KeepAlive(rt)
}

func TestSharedCounterDoesNotFallWhenAClientIsGone(t *testing.T) {
	m := metrics.New()
	gone := resilienthttp.New(stub.Status(200), resilienthttp.WithObserver(m), over("http://a.test"))
	stays := resilienthttp.New(stub.Status(200), resilienthttp.WithObserver(m), over("http://a.test"))
	call(t, gone, 20)
	call(t, stays, 5)
	assert.Contains(t, scrape(t, m), `endpoint_attempts_total{endpoint="http://a.test",host="api.test"} 25`)
	runtime.KeepAlive(gone)
	runtime.GC()
	call(t, stays, 2)
	assert.Subset(t, scrape(t, m), []string{
		`endpoint_state{endpoint="http://a.test",host="api.test",state="well"} 1`,
		`endpoint_attempts_total{endpoint="http://a.test",host="api.test"} 27`,
	})
	runtime.KeepAlive(stays)
}

func TestEndpointKeepsItsLabelWhileItIsListed(t *testing.T) {
	m := metrics.New(func(c *metrics.Config) { c.MaxEndpoints = 1 })
	rt := resilienthttp.New(stub.Status(200), resilienthttp.WithObserver(m), over("http://b.test"))
	call(t, rt, 5)
	scrape(t, m)
	require.NoError(t, rt.Reload(over("http://a.test", "http://b.test")))
	assert.Subset(t, scrape(t, m), []string{
		`endpoint_attempts_total{endpoint="http://b.test",host="api.test"} 5`,
		`endpoint_attempts_total{endpoint="other",host="api.test"} 0`,
	})
	runtime.KeepAlive(rt)
}
