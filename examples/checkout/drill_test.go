package main

import (
	"testing"

	"github.com/resilienthttp/resilienthttp/chaos/drill"
	"github.com/resilienthttp/resilienthttp/metrics"
)

func TestDrill(t *testing.T) {
	to := services{
		payment: "pay.example.com", search: "search.example.com", email: "email.example.com",
		recommendations: "recommend.example.com", analytics: "analytics.example.com",
	}
	drill.Run(t, clientOptions(to, metrics.New())...)
}
