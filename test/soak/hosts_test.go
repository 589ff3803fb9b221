//go:build unix

package soak_test

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/metrics"
)

func TestDistinctHosts(t *testing.T) {
	// The first label of a host's name says how it answers.
	answers := map[string]stub.Func{
		"200": stub.Reply(http.StatusOK, strings.Repeat("x", 1024), "Content-Type", "text/plain", "Cache-Control", "public, max-age=300"),
		"503": stub.Status(http.StatusServiceUnavailable),
		"0":   stub.Reset(),
	}
	everyHost := stub.Func(func(req *http.Request) (*http.Response, error) {
		label, _, _ := strings.Cut(req.URL.Host, ".")
		return answers[label](req)
	})

	soak(t, func(t *testing.T, _ int) func(int) {
		rt := resilienthttp.New(everyHost, resilienthttp.WithObserver(metrics.New()),
			resilienthttp.WithDefault(func(p *resilienthttp.Policy) { p.Retry.MaxDelay = 0 }))
		var wrong atomic.Int64
		t.Cleanup(func() {
			t.Logf("%d hosts remembered", len(rt.Hosts()))
			assert.Less(t, len(rt.Hosts()), 11_000)
			assert.Zero(t, wrong.Load(), "calls that did not get their host's answer")
		})
		return func(i int) {
			status := [...]int{200, 503, 200, 0}[i%4]
			if stub.Get(context.Background(), rt, "https://"+strconv.Itoa(status)+".host-"+strconv.Itoa(i)+".test/").Status != status {
				wrong.Add(1)
			}
		}
	})
}
