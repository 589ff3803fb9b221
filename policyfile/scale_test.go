package policyfile_test

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// allocated returns the bytes that it takes to load a file of n routes under a wildcard and n hosts
// that inherit them, to call each host once, to reload, and to list the result.
func allocated(t *testing.T, n int, route, host string) float64 {
	t.Helper()
	text := []byte("hosts:\n  \"*.test\":\n    retry: {max_attempts: 2}\n    routes:\n")
	for i := range n {
		text = fmt.Appendf(text, "      GET /r%d/: %s\n", i, route)
	}
	for i := range n {
		text = fmt.Appendf(text, "  h%d.test: %s\n", i, host)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	file := parse(t, string(text))
	rt := resilienthttp.New(stub.Status(204), file)
	for i := range n {
		require.NoError(t, stub.Get(t.Context(), rt, fmt.Sprintf("https://h%d.test/r%[1]d/x", i)).Err)
	}
	require.NoError(t, rt.Reload(file))
	require.NoError(t, stub.Get(t.Context(), rt, "https://h0.test/r0/x").Err)
	require.Equal(t, "GET /r0/", rt.Hosts()[0].Routes[0].Pattern)
	rt.Policies()
	runtime.ReadMemStats(&after)
	return float64(after.TotalAlloc - before.TotalAlloc)
}

func TestInheritedRoutesCostInProportionToTheFile(t *testing.T) {
	short.Skip(t, "loads files of 2,000 hosts")
	const edit = "{priority: critical}"
	for name, row := range map[string]struct{ route, host string }{
		"hosts that are only named":             {edit, ""},
		"hosts that add a route":                {edit, "{routes: {/own: " + edit + "}}"},
		"hosts that edit an inherited route":    {edit, "{routes: {GET /r1/: {retry: {disabled: true}}}}"},
		"hosts whose route covers named routes": {"", "{routes: {/: " + edit + "}}"},
	} {
		t.Run(name, func(t *testing.T) {
			small := allocated(t, 125, row.route, row.host)
			require.Less(t, allocated(t, 250, row.route, row.host), 2.5*small, "before the full size uses up the memory")
			assert.Less(t, allocated(t, 2000, row.route, row.host), 20*small)
		})
	}
}
