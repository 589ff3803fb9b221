package main

import (
	_ "embed"
	"log/slog"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/policyfile"
	"github.com/resilienthttp/resilienthttp/transport"
)

//go:embed policies.yaml
var builtIn []byte

// loadPolicies reads the file at path, or with no path the built-in one.
func loadPolicies(path string) (resilienthttp.Option, error) {
	if path == "" {
		return policyfile.Parse(builtIn)
	}
	return policyfile.Load(path)
}

// inCode is what the policy file does not say: functions, and the URL behind each service's name.
func inCode(to services, metrics transport.Observer) resilienthttp.Option {
	service := func(name, url string, respond fallback.Responder) resilienthttp.Option {
		return resilienthttp.WithHost(name, func(p *resilienthttp.Policy) {
			p.Balance.Endpoints, p.Fallback.Respond = []string{url}, respond
		})
	}
	return resilienthttp.WithOptions(
		resilienthttp.WithObserver(metrics),
		resilienthttp.WithLogger(slog.Default()),
		service("payment", to.payment, nil),
		service("search", to.search, nil),
		service("email", to.email, nil),
		service("recommendations", to.recommendations, fallback.Fixed("application/json", `["socks","mug","gift card"]`)),
		service("analytics", to.analytics, fallback.DropWrites()),
	)
}
