// Gateway is a reverse proxy over the replicas that a policy file lists for the host "backend".
// It follows changes to that file, and serves its metrics at an address that callers do not use.
//
//	go run ./examples/gateway -policies examples/gateway/policies.yaml
//	curl 127.0.0.1:8080/items
//	curl 127.0.0.1:8081/metrics
package main

import (
	"cmp"
	"context"
	"flag"
	"log"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/metrics"
	"github.com/resilienthttp/resilienthttp/policyfile"
)

func main() {
	path := flag.String("policies", "policies.yaml", "policy `file` to load, and to reload when it changes")
	addr := flag.String("listen", "127.0.0.1:8080", "`address` for callers")
	metricsAddr := flag.String("metrics", "127.0.0.1:8081", "`address` for Prometheus")
	flag.Parse()

	policies, err := policyfile.Load(*path)
	if err = cmp.Or(err, resilienthttp.Validate(policies)); err != nil {
		log.Fatal(err)
	}
	m := metrics.New()
	prometheus.MustRegister(m)
	rt := resilienthttp.New(nil, policies, resilienthttp.WithObserver(m), resilienthttp.WithLogger(slog.Default()))
	go func() { log.Fatal(policyfile.Watch(context.Background(), rt, *path)) }()

	go serve(*metricsAddr, promhttp.Handler())
	serve(*addr, &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: "backend"})
			r.SetXForwarded()
			r.Out.Host = r.In.Host // so that the replicas' redirects and cookies name the gateway
		},
		Transport:    rt,
		ErrorHandler: resilienthttp.ProxyErrorHandler,
	})
}

func serve(addr string, handler http.Handler) {
	server := &http.Server{Addr: addr, Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.ListenAndServe())
}
