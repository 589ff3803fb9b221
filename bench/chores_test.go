package bench

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/metrics"
	"github.com/resilienthttp/resilienthttp/policyfile"
	"github.com/resilienthttp/resilienthttp/status"
)

// chores is what a program does with a client beside its calls. Each is given the number of hosts.
var chores = []struct {
	name    string
	prepare func(tb testing.TB, hosts int) (chore func() error)
}{
	{"new", func(tb testing.TB, hosts int) func() error {
		file, err := policyfile.Parse(policies(hosts))
		require.NoError(tb, err)
		return func() error { resilienthttp.New(nil, file); return nil }
	}},
	{"parse", func(_ testing.TB, hosts int) func() error {
		text := policies(hosts)
		return func() error { _, err := policyfile.Parse(text); return err }
	}},
	{"reload", func(tb testing.TB, hosts int) func() error {
		client := inUse(tb, hosts)
		file, err := policyfile.Parse(policies(hosts))
		require.NoError(tb, err)
		return func() error { return client.Reload(file) }
	}},
	{"scrape-endpoints", func(tb testing.TB, hosts int) func() error {
		collector, registry := metrics.New(), prometheus.NewRegistry()
		registry.MustRegister(collector)
		client := inUse(tb, hosts, resilienthttp.WithObserver(collector), resilienthttp.WithDefault(endpoints(5)))
		return func() error {
			defer runtime.KeepAlive(client)
			_, err := registry.Gather()
			return err
		}
	}},
	{"hosts-as-json", func(tb testing.TB, hosts int) func() error {
		client := inUse(tb, hosts)
		return func() error { return json.NewEncoder(io.Discard).Encode(client.Hosts()) }
	}},
	{"status-page", func(tb testing.TB, hosts int) func() error {
		page := status.New()
		client := inUse(tb, hosts, resilienthttp.WithObserver(page))
		return func() error {
			defer client.CloseIdleConnections() // the page does not keep its client alive
			page.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
			return nil
		}
	}},
}

var choreSizes = []int{1, 100, 5000}

// policies returns a policy file that names so many hosts, each with a route.
func policies(hosts int) []byte {
	var text strings.Builder
	text.WriteString("hosts:\n")
	for i := range hosts {
		fmt.Fprintf(&text, "  host-%d.test:\n    timeout: {total: 2s}\n    routes:\n      POST /export/{id}: {timeout: {total: 1m}}\n", i)
	}
	return []byte(text.String())
}

// inUse returns a client that has called so many hosts.
func inUse(tb testing.TB, hosts int, opts ...resilienthttp.Option) (client *resilienthttp.Transport) {
	workload{download: kib, hosts: hosts}.rig(tb).start(tb, func(base http.RoundTripper) http.RoundTripper {
		client = resilienthttp.New(base, opts...)
		return client
	})
	return client
}

func repeat(tb testing.TB, chore func() error) runner {
	return func(n int) {
		for range n {
			require.NoError(tb, chore())
		}
	}
}

func choresTable(t *testing.T, tab *table) {
	tab.head = []string{"Chore", "1 host", "100 hosts", "5,000 hosts"}
	for _, c := range chores {
		t.Run(c.name, func(t *testing.T) {
			row := []string{"`" + c.name + "`"}
			for _, hosts := range choreSizes {
				row = append(row, interleave(3, repeat(t, c.prepare(t, hosts)))[0].String())
			}
			tab.add(row...)
		})
	}
}

func BenchmarkChores(b *testing.B) {
	for _, c := range chores {
		for _, hosts := range choreSizes {
			b.Run(fmt.Sprint(c.name, "/", hosts), func(b *testing.B) { benchmark(b, repeat(b, c.prepare(b, hosts))) })
		}
	}
}
