package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/chaos/drill"
	"github.com/resilienthttp/resilienthttp/metrics"
)

func TestDrill(t *testing.T) {
	const url = "https://example.com" // a drill never calls it
	file, err := loadPolicies("policies.yaml")
	require.NoError(t, err)
	code := inCode(services{url, url, url, url, url}, metrics.New())
	drill.Run(t, code, file)
}
