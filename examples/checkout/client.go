package main

import (
	"time"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/degrade"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/transport"
)

// clientOptions is all the resilience that the shop has. Timeouts, retries
// and breakers are on unless it says otherwise.
func clientOptions(to services, metrics transport.Observer) []resilienthttp.Option {
	return []resilienthttp.Option{
		resilienthttp.WithObserver(metrics),
		resilienthttp.WithHost(to.payment, func(p *resilienthttp.Policy) {
			p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = 20, 10
			p.Retry.MaxAttempts = 5 // safe, since each charge has an Idempotency-Key
			p.Fallback.Disabled = true
		}),
		resilienthttp.WithHost(to.search, func(p *resilienthttp.Policy) {
			p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = 30, 20
			p.Limiter.Rate = 100
			p.Fallback.MaxStale = 5 * time.Minute // old results are better than none
		}),
		resilienthttp.WithHost(to.email, func(p *resilienthttp.Policy) {
			p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = 10, 5
		}),
		resilienthttp.WithHost(to.recommendations, func(p *resilienthttp.Policy) {
			p.Fallback.MaxStale = 0
			p.Fallback.Respond = fallback.Fixed("application/json", `["socks","mug","gift card"]`)
			p.Priority = degrade.Optional
		}),
		resilienthttp.WithHost(to.analytics, func(p *resilienthttp.Policy) {
			p.Fallback.Respond = fallback.DropWrites()
			p.Priority = degrade.Optional
		}),
	}
}
