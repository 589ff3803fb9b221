package metrics_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/metrics"
)

func ExampleNew() {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	registry := prometheus.NewRegistry()

	m := metrics.New(func(c *metrics.Config) { c.Client = "batch" })
	registry.MustRegister(m)
	client := resilienthttp.NewClient(resilienthttp.WithObserver(m))

	if resp, err := client.Get(server.URL); err == nil {
		resp.Body.Close()
	}
	families, _ := registry.Gather()
	for _, family := range families {
		if family.GetName() == "resilienthttp_call_duration_seconds" {
			fmt.Println("calls:", family.GetMetric()[0].GetHistogram().GetSampleCount())
		}
	}
	// Output: calls: 1
}
