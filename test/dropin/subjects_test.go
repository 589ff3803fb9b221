package dropin_test

import (
	"log/slog"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/metrics"
	"github.com/resilienthttp/resilienthttp/retry"
	"github.com/resilienthttp/resilienthttp/timeout"
)

type wrapper func(next http.RoundTripper) http.RoundTripper

// subjects returns what must keep the contract: each decorator and the full
// stack, as they come, with every feature on, and switched off.
func subjects() map[string]wrapper {
	all := map[string]wrapper{}
	for name, edit := range map[string]func(*policy){"default": func(*policy) {}, "all on": allOn, "all off": allOff} {
		p := tuned(http.DefaultTransport, edit).Policies()[""]
		decorators := map[string]wrapper{
			"timeout":  decorator(timeout.New, p.Timeout),
			"retry":    decorator(retry.New, p.Retry),
			"breaker":  decorator(breaker.New, p.Breaker),
			"limiter":  decorator(limiter.New, p.Limiter),
			"bulkhead": decorator(bulkhead.New, p.Bulkhead),
			"fallback": decorator(fallback.New, p.Fallback),
		}
		for layer, wrap := range decorators {
			all[layer+" "+name] = wrap
		}
		all["stacked by hand "+name] = func(rt http.RoundTripper) http.RoundTripper {
			for _, layer := range []string{"timeout", "retry", "breaker", "bulkhead", "limiter", "fallback"} {
				rt = decorators[layer](rt)
			}
			return rt
		}
		all["full stack "+name] = func(next http.RoundTripper) http.RoundTripper { return tuned(next, edit) }
	}
	all["full stack observed"] = func(next http.RoundTripper) http.RoundTripper {
		return tuned(next, allOn, resilienthttp.WithObserver(metrics.New()), resilienthttp.WithLogger(slog.New(slog.DiscardHandler)))
	}
	return all
}

func decorator[C any, T http.RoundTripper](build func(http.RoundTripper, ...func(*C)) T, cfg C) wrapper {
	return func(next http.RoundTripper) http.RoundTripper { return build(next, func(c *C) { *c = cfg }) }
}

func allOn(p *policy) {
	p.Timeout.Total, p.Timeout.Attempt = 20*time.Second, 5*time.Second
	p.Timeout.Connect, p.Timeout.BodyIdle = time.Second, 5*time.Second
	p.Retry.MaxAttempts, p.Retry.GenerateKeys = 5, true
	p.Retry.Hedge.Enabled, p.Retry.Hedge.Delay = true, 10*time.Millisecond
	p.Breaker.Failures, p.Breaker.Probes = 5, 3
	p.Breaker.Cooldown, p.Breaker.MaxWait = 2*time.Second, time.Second
	p.Limiter.Rate, p.Limiter.Burst = 50, 5
	p.Limiter.Windows = []limiter.Window{{Count: 1000, Per: time.Minute}}
	p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue, p.Bulkhead.Adaptive = 4, 100, true
	p.Fallback.MaxStale = 5 * time.Minute
	p.Fallback.Respond = fallback.Fixed("text/plain", "fixed")
	p.Fallback.Key = func(*http.Request) string { return "tenant" }
}

func allOff(p *policy) {
	p.Timeout.Disabled, p.Retry.Disabled, p.Breaker.Disabled = true, true, true
	p.Limiter.Disabled, p.Bulkhead.Disabled, p.Fallback.Disabled = true, true, true
}
