package bench

import (
	"net/http"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/budget"
	"github.com/failsafe-go/failsafe-go/bulkhead"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/hedgepolicy"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	"github.com/failsafe-go/failsafe-go/timeout"
	"github.com/hashicorp/go-retryablehttp"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// queueWait is how long failsafe may queue a call. Its default, zero, would
// refuse every call of a burst that finds no slot.
const queueWait = 30 * time.Second

// retryable is go-retryablehttp with its defaults, without logging.
func retryable(base http.RoundTripper) http.RoundTripper {
	client := retryablehttp.NewClient()
	client.HTTPClient.Transport, client.Logger = base, nil
	return &retryablehttp.RoundTripper{Client: client}
}

// failsafe is failsafe-go with the layers that we have, in the same order.
func failsafe(base http.RoundTripper) http.RoundTripper {
	return failsafehttp.NewRoundTripper(base,
		bulkhead.NewBuilder[*http.Response](96).WithMaxWaitTime(queueWait).Build(),
		failsafeBreaker(),
		failsafeRetry().Build(),
		timeout.New[*http.Response](5*time.Second))
}

// failsafeTuned has an adaptive limiter in place of the bulkhead, hedges at the
// 95th percentile, and shares one budget between retries and hedges.
func failsafeTuned(base http.RoundTripper) http.RoundTripper {
	shared := budget.New()
	return failsafehttp.NewRoundTripper(base,
		adaptivelimiter.NewBuilder[*http.Response]().WithQueueing(2, 3).WithMaxWaitTime(queueWait).Build(),
		failsafeBreaker(),
		failsafeRetry().WithBudget(shared).Build(),
		hedgepolicy.NewBuilderWithDelayQuantile[*http.Response](0.95, 30, 20).WithBudget(shared).Build(),
		timeout.New[*http.Response](5*time.Second))
}

// failsafeWithMetrics counts calls, times them and gauges those in flight.
func failsafeWithMetrics(base http.RoundTripper) http.RoundTripper {
	inFlight := prometheus.NewGauge(prometheus.GaugeOpts{Name: "in_flight"})
	calls := prometheus.NewCounterVec(prometheus.CounterOpts{Name: "calls_total"}, []string{"method", "code"})
	duration := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: "duration_seconds"}, []string{"method"})
	return promhttp.InstrumentRoundTripperInFlight(inFlight,
		promhttp.InstrumentRoundTripperCounter(calls,
			promhttp.InstrumentRoundTripperDuration(duration, failsafe(base))))
}

// failsafeOverDefault ignores base, for the transport that a nil one stands for.
func failsafeOverDefault(http.RoundTripper) http.RoundTripper { return failsafe(http.DefaultTransport) }

func failsafeBreaker() circuitbreaker.CircuitBreaker[*http.Response] {
	return circuitbreaker.NewBuilder[*http.Response]().
		HandleIf(func(resp *http.Response, err error) bool { return err != nil || resp.StatusCode >= 500 }).
		WithFailureRateThreshold(0.5, 10, 10*time.Second).
		WithDelay(5 * time.Second).
		WithSuccessThreshold(3).
		Build()
}

func failsafeRetry() retrypolicy.Builder[*http.Response] {
	return failsafehttp.NewRetryPolicyBuilder().
		WithBackoff(100*time.Millisecond, 5*time.Second).
		WithJitterFactor(0.5).
		ReturnLastFailure()
}
