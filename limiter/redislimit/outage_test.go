//go:build unix

package redislimit_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/redistest"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/limiter/redislimit"
)

func TestHourlyLimitHoldsThroughAFailure(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*redistest.Server) (repair func()){
		"frozen": func(s *redistest.Server) func() {
			s.Signal(syscall.SIGSTOP)
			return func() { s.Signal(syscall.SIGCONT) }
		},
		"restarted empty": func(s *redistest.Server) func() {
			s.Kill()
			return s.Restart
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, host := redistest.Start(t), stub.NewHost(stub.Status(http.StatusOK))
			var replicas []http.RoundTripper
			for range 4 {
				store := open(t, server.URL)
				replicas = append(replicas, limiter.New(host, func(c *limiter.Config) {
					c.Windows, c.Fleet.Store, c.MaxWait = []limiter.Window{{Count: 1000, Per: time.Hour}}, store, 0
				}))
			}
			callWhile := func(more func() bool) {
				for limit := time.Now().Add(patience); more() && time.Now().Before(limit); time.Sleep(time.Millisecond) {
					stub.Together(4, func(i int) stub.Result { return stub.Get(t.Context(), replicas[i], stub.URL) })
				}
			}
			callFor := func(d time.Duration) {
				end := time.Now().Add(d)
				callWhile(func() bool { return time.Now().Before(end) })
			}
			callWhile(func() bool { return host.Count() < 900 })
			repair := fail(server)
			callFor(300 * time.Millisecond)
			repair()
			callWhile(func() bool { return host.Count() < 950 })
			callFor(time.Second)
			t.Logf("%d were sent", host.Count())
			assert.LessOrEqual(t, host.Count(), 1003, "the count that is put back first may lack the latest request of each other replica")
			assert.GreaterOrEqual(t, host.Count(), 950)
		})
	}
}

func TestStrictRefusesNoneOfAThousandHosts(t *testing.T) {
	store := open(t, redistest.Start(t).URL)
	rt := resilienthttp.New(stub.Status(http.StatusOK), resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
		p.Limiter.Rate, p.Limiter.Fleet = 10, limiter.Fleet{Store: store, Strict: true}
	}))
	for _, r := range stub.Together(1000, func(i int) stub.Result { return stub.Get(t.Context(), rt, fmt.Sprintf("https://host%d.test", i)) }) {
		require.NoError(t, r.Err)
	}
}

func TestCountSurvivesASentinelFailover(t *testing.T) {
	t.Parallel()
	ctx, master := t.Context(), redistest.Start(t, "--repl-diskless-sync-delay", "0")
	host, port, _ := net.SplitHostPort(master.Addr)
	heir := redistest.Start(t, "--replicaof", host, port)
	require.Eventually(t, func() bool { return strings.Contains(master.Client.Info(ctx, "replication").Val(), "state=online") }, patience, poll)
	var sentinels []*redistest.Server
	for range 3 {
		sentinels = append(sentinels, redistest.StartSentinel(t, "main", master))
	}
	require.Eventually(t, func() bool {
		return !slices.ContainsFunc(sentinels, func(s *redistest.Server) bool {
			return !strings.Contains(s.Client.Info(ctx, "sentinel").Val(), "slaves=1,sentinels=3")
		})
	}, patience, poll)

	for query, want := range map[string]string{
		"":                                      "add ?master_name=",
		"?master_name=":                         "master_name is empty",
		"?master_name=other&password=s3cret":    "no master of that name",
		"?master_name=main&route_randomly=true": "one master",
	} {
		_, err := redislimit.Open(ctx, sentinels[0].URL+query, mayBeDown)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "s3cret")
	}

	s := open(t, sentinels[0].URL+"?master_name=main&addr="+sentinels[1].Addr)
	assertBooks(t, s, byWindow(10, 6), 6, 0)
	require.Eventually(t, func() bool { return heir.Client.Exists(ctx, key).Val() == 1 }, patience, poll)
	master.Kill()
	sentinels[0].Kill()
	require.Eventually(t, func() bool {
		_, _, err := s.Book(ctx, byWindow(10, 0))
		return err == nil
	}, patience, 10*poll)
	assertBooks(t, s, byWindow(10, 6), 4, time.Hour)
	assert.Contains(t, heir.Client.Info(ctx, "replication").Val(), "role:master")
}

func TestHandlersShareTheirCountsByHash(t *testing.T) {
	server := redistest.Start(t)
	replica := func(name string) string {
		store := open(t, server.URL)
		api := httptest.NewServer(limiter.Handler(http.NotFoundHandler(), func(c *limiter.HandlerConfig) {
			c.Windows, c.Fleet, c.Name = []limiter.Window{{Count: 10, Per: time.Hour}}, limiter.Fleet{Store: store, Strict: true}, name
			c.Key = func(r *http.Request) string { return r.Header.Get("Api-Key") }
		}))
		t.Cleanup(api.Close)
		return api.URL
	}
	get := func(url, key string) stub.Result {
		return stub.Get(t.Context(), http.DefaultTransport, url, "Api-Key", key)
	}
	urls, statuses := []string{replica("orders"), replica("orders")}, map[int]int{}
	for _, r := range stub.Together(30, func(i int) stub.Result { return get(urls[i%2], "s3cret") }) {
		statuses[r.Status]++
	}
	assert.Equal(t, map[int]int{http.StatusNotFound: 10, http.StatusTooManyRequests: 20}, statuses)

	before, refused := server.Scripts(), get(urls[0], "s3cret").Resp.Header
	assert.Regexp(t, `^"10-in-1h0m0s";r=0;t=3[56]\d\d;`, refused.Get("RateLimit"))
	assert.Regexp(t, `^3[56]\d\d$`, refused.Get("Retry-After"))
	assert.Equal(t, before, server.Scripts(), "a known refusal costs no round trip")
	assert.Contains(t, get(urls[0], "another").Resp.Header.Get("RateLimit"), ";r=9;")
	assert.Contains(t, get(replica("search"), "s3cret").Resp.Header.Get("RateLimit"), ";r=9;")

	keys := server.Client.Keys(t.Context(), "resilienthttp:v1:?*").Val()
	require.Len(t, keys, 3)
	for _, key := range keys {
		assert.Regexp(t, `^resilienthttp:v1:caller/[0-9a-f]{32}$`, key)
	}
}
