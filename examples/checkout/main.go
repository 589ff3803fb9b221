// Checkout is a small shop that depends on five services. It has metrics and
// probes, and keeps orders on disk while payment is down. policies.yaml and client.go set up the client.
//
//	go run ./examples/checkout
//	curl '127.0.0.1:8080/search?q=mug'
//	curl 127.0.0.1:8080/orders -H 'Idempotency-Key: order-1' -d '{"item":"mug","email":"you@example.com"}'
//
// A service that no flag names is played by a stand-in on loopback. With
// -policies, the shop follows a file of yours in place of the built-in one.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/health"
	"github.com/resilienthttp/resilienthttp/metrics"
	"github.com/resilienthttp/resilienthttp/policyfile"
)

// services holds the base URL of each dependency.
type services struct{ payment, search, email, recommendations, analytics string }

func main() {
	var to services
	urls := map[string]*string{
		"payment": &to.payment, "search": &to.search, "email": &to.email,
		"recommendations": &to.recommendations, "analytics": &to.analytics,
	}
	for name, url := range urls {
		flag.StringVar(url, name, "", "base `URL` of the "+name+" service")
	}
	addr := flag.String("listen", "127.0.0.1:8080", "`address` to serve at")
	dir := flag.String("queue", "queued-orders", "`directory` for the orders that wait for payment")
	grace := flag.Duration("grace", 0, "how long to go on serving, unready, after a signal to stop")
	policies := flag.String("policies", "", "policy `file` to load, and to reload when it changes")
	flag.Parse()
	for name, url := range urls {
		if *url = strings.TrimSuffix(*url, "/"); *url == "" {
			*url = standIn(name)
		}
	}
	if err := run(to, *addr, *dir, *policies, *grace); err != nil {
		log.Fatal(err)
	}
}

func run(to services, addr, dir, policies string, grace time.Duration) error {
	m := metrics.New()
	prometheus.MustRegister(m)
	code := inCode(to, m)
	file, err := loadPolicies(policies)
	if err := resilienthttp.Validate(code, file, resilienthttp.WithError(err)); err != nil {
		return err
	}
	rt := resilienthttp.New(nil, code, file)

	orders, err := openQueue(dir)
	if err != nil {
		return err
	}
	shop := &shop{client: &http.Client{Transport: rt}, queue: orders}

	// Payment is not critical: an unready shop could not even queue an order.
	probes := health.New(rt, health.Check{Name: "queue", Run: orders.hasRoom})
	mux := shop.routes()
	mux.Handle("GET /health/", probes)
	mux.Handle("GET /metrics", promhttp.Handler())
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second}

	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	probes.Started()
	fmt.Printf("listening on http://%s\n", listener.Addr())

	group, ctx := errgroup.WithContext(ctx)
	if policies != "" {
		go policyfile.Watch(ctx, rt, policies) //nolint:errcheck // it says only why ctx ended
	}
	group.Go(func() error {
		shop.sendQueued(ctx)
		return nil
	})
	group.Go(func() error {
		<-ctx.Done()
		probes.Drain()
		time.Sleep(grace)
		return server.Shutdown(context.Background())
	})
	group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	return group.Wait()
}

// standIn starts a service that agrees to everything, and returns its URL.
func standIn(name string) string {
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		log.Printf("%s stand-in: %s %q", name, r.Method, r.URL)
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `["teapot","mug"]`+"\n") // it fails only if the caller has left
	})).URL
}
