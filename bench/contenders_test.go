package bench

import (
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/sim"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/metrics"
	"github.com/resilienthttp/resilienthttp/retry"
	"github.com/resilienthttp/resilienthttp/timeout"
)

type contender struct {
	name string
	wrap sim.Contender
}

var (
	plain = contender{"net/http", sim.Plain}
	peers = []contender{plain, {"retryablehttp", retryable}, {"failsafe", failsafe}, {"failsafe tuned", failsafeTuned}}

	defaults   = contender{"resilienthttp", ours()}
	patient    = contender{"with `Patience`", ours(patience)}
	controlled = contender{"with load control", ours(loadControl)}

	// layers are the decorators on their own.
	layers = []contender{
		{"timeout", func(base http.RoundTripper) http.RoundTripper { return timeout.New(base) }},
		{"retry", func(base http.RoundTripper) http.RoundTripper { return retry.New(base) }},
		{"breaker", func(base http.RoundTripper) http.RoundTripper { return breaker.New(base) }},
		{"limiter", func(base http.RoundTripper) http.RoundTripper {
			return limiter.New(base, func(c *limiter.Config) { c.Rate = 1e9 })
		}},
		{"bulkhead", func(base http.RoundTripper) http.RoundTripper { return bulkhead.New(base) }},
		{"fallback", func(base http.RoundTripper) http.RoundTripper {
			return fallback.New(base, func(c *fallback.Config) { c.MaxStale = 5 * time.Minute })
		}},
	}
)

// ours is the stack with the given edits to its default policy.
func ours(edits ...func(*resilienthttp.Policy)) sim.Contender {
	var opts []resilienthttp.Option
	for _, edit := range edits {
		opts = append(opts, resilienthttp.WithDefault(edit))
	}
	return with(opts...)
}

func with(opts ...resilienthttp.Option) sim.Contender {
	return func(base http.RoundTripper) http.RoundTripper { return resilienthttp.New(base, opts...) }
}

// in returns c as it plays s. The stale scenario's host offers nothing for reuse, so our clients set MaxStale.
func (c contender) in(s sim.Scenario) sim.Contender {
	switch {
	case s.Name == "stale" && c.name == defaults.name:
		return ours(maxStale)
	case s.Name == "stale" && c.name == patient.name:
		return ours(patience, maxStale)
	case s.Name == "stale" && c.name == controlled.name:
		return ours(func(p *resilienthttp.Policy) { loadControl(p); maxStale(p) })
	}
	return c.wrap
}

func maxStale(p *resilienthttp.Policy) { p.Fallback.MaxStale = 5 * time.Minute }

func patience(p *resilienthttp.Policy) { p.Patience = 10 * time.Minute }

func loadControl(p *resilienthttp.Policy) {
	p.Retry.Hedge.Enabled, p.Bulkhead.Adaptive, p.Limiter.FollowServer = true, true, true
}

// noCache leaves the layers that failsafe has.
func noCache(p *resilienthttp.Policy) { p.Fallback.Disabled = true }

func oursWithMetrics(base http.RoundTripper) http.RoundTripper {
	return resilienthttp.New(base, resilienthttp.WithDefault(noCache), resilienthttp.WithObserver(metrics.New()))
}

// oursOverOwnPool ignores base, for the transport that a nil one stands for.
func oursOverOwnPool(http.RoundTripper) http.RoundTripper { return resilienthttp.New(nil) }
