package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/program"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/policyfile"
)

// TestMain lets the test binary stand in for the gateway.
func TestMain(m *testing.M) {
	if os.Getenv("GATEWAY") != "" {
		main()
	}
	m.Run()
}

func replica(t *testing.T, name string) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, name+r.URL.Path) }))
	t.Cleanup(server.Close)
	return server
}

func TestGatewayBalancesFollowsItsFileAndHidesItsReplicas(t *testing.T) {
	a, b, c := replica(t, "a"), replica(t, "b"), replica(t, "c")
	path := filepath.Join(t.TempDir(), "policies.yaml")
	list := func(urls ...string) {
		require.NoError(t, os.WriteFile(path, []byte("hosts: {backend: {balance: {endpoints: ["+strings.Join(urls, ", ")+"]}}}"), 0o600))
	}
	list(a.URL, b.URL)
	addr, metricsAddr := program.FreeAddr(t), program.FreeAddr(t)
	self, err := os.Executable()
	require.NoError(t, err)
	program.StartWithEnv(t, []string{"GATEWAY=1"}, addr, self, "-policies", path, "-listen", addr, "-metrics", metricsAddr)
	get := func(url string) stub.Result { return stub.Get(t.Context(), a.Client().Transport, url) }
	answers := func() (all []string) {
		for range 20 {
			all = append(all, get("http://"+addr+"/items").Content)
		}
		return all
	}
	assert.Subset(t, answers(), []string{"a/items", "b/items"})

	list(c.URL)
	assert.Eventually(t, func() bool { return answers()[0] == "c/items" }, 30*time.Second, 100*time.Millisecond)
	assert.Contains(t, get("http://"+metricsAddr+"/metrics").Content, `endpoint="`+c.URL+`"`)

	c.Close()
	got := get("http://" + addr + "/items")
	assert.Equal(t, []any{http.StatusBadGateway, "Bad Gateway\n"}, []any{got.Status, got.Content})
}

func TestSamplePoliciesLoad(t *testing.T) {
	_, err := policyfile.Load("policies.yaml")
	assert.NoError(t, err)
}

func TestGatewayNamesAMistakeThatOnlyTheWholePolicyShows(t *testing.T) {
	path := filepath.Join(t.TempDir(), "policies.yaml")
	require.NoError(t, os.WriteFile(path, []byte("hosts: {backend: {balance: {weights: {'http://a': 2}}}}"), 0o600))
	self, err := os.Executable()
	require.NoError(t, err)
	gateway := exec.CommandContext(t.Context(), self, "-policies", path)
	gateway.Env = append(os.Environ(), "GATEWAY=1")
	out, err := gateway.CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(out), "is not among Endpoints")
	assert.NotContains(t, string(out), "panic")
}
