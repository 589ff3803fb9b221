package health_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/degrade"
	"github.com/resilienthttp/resilienthttp/health"
)

type database struct{}

func (database) PingContext(context.Context) error { return nil }

func Example() {
	var db database
	mux := http.NewServeMux()

	rt := resilienthttp.New(nil,
		resilienthttp.WithHost("auth.example.com", func(p *resilienthttp.Policy) { p.Priority = degrade.Critical }),
	)
	probes := health.New(rt, health.Check{Name: "database", Run: db.PingContext})
	mux.Handle("GET /health/", probes)

	ready := func() {
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/health/ready", nil))
		fmt.Print(w.Code, " ", w.Body)
	}
	ready()
	probes.Started()
	ready()
	probes.Drain()
	ready()
	// Output:
	// 503 {"status":"starting"}
	// 200 {"status":"ok"}
	// 503 {"status":"draining"}
}
