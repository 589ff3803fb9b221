// Demo takes a real server on loopback through five phases, while a plain client
// and a resilient one call it side by side, and prints what each got.
//
//	go run ./examples/demo                        # once, in about 20 seconds
//	go run ./examples/demo -serve 127.0.0.1:2112  # until interrupted, for Prometheus to scrape
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/metrics"
	"github.com/resilienthttp/resilienthttp/status"
)

func main() {
	serve := flag.String("serve", "", "repeat until interrupted, and serve /metrics and /status at this `address`, such as 127.0.0.1:2112")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout, phases(), *serve)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// run plays the phases once, or until ctx ends if there is an address to serve at.
func run(ctx context.Context, w io.Writer, phases []phase, serve string) error {
	m, page := metrics.New(), status.New()
	client := resilienthttp.NewClient(resilienthttp.WithObserver(m), resilienthttp.WithObserver(page)) // all defaults: observers only watch

	listener, err := net.Listen("tcp", cmp.Or(serve, "127.0.0.1:0"))
	if err != nil {
		return fmt.Errorf("serve metrics: %w", err)
	}
	exporter := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler(m, page)}}
	exporter.Start()
	defer exporter.Close()
	metricsURL := exporter.URL + "/metrics"

	shop := new(shop)
	server := httptest.NewServer(shop)
	defer server.Close()
	plain := &caller{name: "plain", client: server.Client(), url: server.URL}
	resilient := &caller{name: "resilient", client: client, url: server.URL}

	out := report{log.New(w, "", 0)}
	out.intro(metricsURL, exporter.URL+"/status")
	for again := true; again; again = serve != "" {
		for _, p := range phases {
			shop.enter(p)
			var plainGot, resilientGot tally
			var wg sync.WaitGroup
			wg.Go(func() { plainGot = plain.callFor(ctx, p.length) })
			wg.Go(func() { resilientGot = resilient.callFor(ctx, p.length) })
			wg.Wait()
			if ctx.Err() != nil {
				return nil // interrupted, which is how -serve ends
			}
			out.phase(p)
			out.row(plain.name, plainGot, shop.received(plain.name), "-")
			out.row(resilient.name, resilientGot, shop.received(resilient.name), breakerState(client))
		}
	}
	return out.scrape(metricsURL)
}

func handler(m *metrics.Collector, page *status.Page) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(m)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("/status", page)
	return mux
}

func breakerState(client *http.Client) string {
	return string(client.Transport.(*resilienthttp.Transport).Hosts()[0].Breaker)
}
