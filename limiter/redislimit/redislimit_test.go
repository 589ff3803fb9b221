//go:build unix

package redislimit_test

import (
	"bytes"
	"context"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/program"
	"github.com/resilienthttp/resilienthttp/internal/testkit/redistest"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/limiter/redislimit"
	"github.com/resilienthttp/resilienthttp/transport"
)

const patience, poll = time.Minute, 10 * time.Millisecond

func mayBeDown(c *redislimit.Config) { c.MayBeDown = true }
func cluster(c *redislimit.Config)   { c.Cluster = true }

func TestOpenSaysWhatIsWrong(t *testing.T) {
	server := redistest.Start(t, "--requirepass", "s3cret", "--user", "reader", "on", ">s3cret", "~*", "+@all", "-hset")
	nobody := program.FreeAddr(t)
	for url, want := range map[string]string{
		"redis://:s3cret-not@" + server.Addr:                 "denied access: ",
		"redis://" + server.Addr:                             "denied access: ",
		"redis://reader:s3cret@" + server.Addr:               "denied access: ",
		"redis://:s3cret@" + server.Addr + "/99":             "out of range",
		"redis://:s3cret@" + nobody:                          "cannot use the server at " + nobody,
		"redis://:s3cret%zz@" + nobody:                       "percent-encoded",
		"redis://user:1/s3cret@" + nobody:                    "percent-encoded",
		"http://:s3cret@" + nobody:                           "bad URL",
		strings.Replace(nobody, "127.0.0.1", "localhost", 1): "no scheme or no host",
		"": "no scheme or no host",
	} {
		_, err := redislimit.Open(t.Context(), url)
		require.ErrorContains(t, err, want, url)
		assert.NotContains(t, err.Error(), "s3cret")
	}
	open(t, " redis://:s3cret@"+server.Addr+"/1\n")

	open(t, "redis://"+nobody, mayBeDown)
	_, err := redislimit.Open(t.Context(), server.URL, mayBeDown)
	assert.ErrorIs(t, err, limiter.ErrDenied)
}

func TestCallsGoOnThroughEachFailureAndSharingResumes(t *testing.T) {
	do := func(s *redistest.Server, args ...any) { require.NoError(t, s.Client.Do(t.Context(), args...).Err()) }
	for _, tc := range []struct {
		name          string
		reason        transport.Reason
		cause, repair func(*redistest.Server)
	}{
		{"killed", transport.ReasonConnection, func(s *redistest.Server) { s.Kill() }, (*redistest.Server).Restart},
		{
			"frozen", transport.ReasonTimeout,
			func(s *redistest.Server) { s.Signal(syscall.SIGSTOP) }, func(s *redistest.Server) { s.Signal(syscall.SIGCONT) },
		},
		{
			"access withdrawn", transport.ReasonDenied,
			func(s *redistest.Server) { do(s, "acl", "setuser", "default", "-evalsha") },
			func(s *redistest.Server) { do(s, "acl", "setuser", "default", "+evalsha") },
		},
		{
			"out of memory", transport.ReasonError,
			func(s *redistest.Server) { do(s, "config", "set", "maxmemory", "1") },
			func(s *redistest.Server) { do(s, "config", "set", "maxmemory", "0") },
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var events stub.Events
			server := redistest.Start(t)
			store := open(t, server.URL)
			rt := resilienthttp.New(stub.Status(http.StatusOK), resilienthttp.WithObserver(&events), resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
				p.Limiter.Rate, p.Limiter.Fleet.Store, p.Fallback.Disabled = 1000, store, true
			}))
			callUntil := func(latest transport.Reason) {
				require.Eventually(t, func() bool {
					assert.NoError(t, stub.Get(t.Context(), rt, "https://user:s3cret@api.test/", "Authorization", "s3cret").Err)
					changes := events.Reasons(transport.KindFleet)
					return len(changes) > 0 && changes[len(changes)-1] == latest
				}, patience, poll)
			}
			tc.cause(server)
			callUntil(tc.reason)
			tc.repair(server)
			callUntil(transport.ReasonResumed)
			assert.Subset(t, []string{key, "resilienthttp:v1:"}, server.Client.Keys(t.Context(), "*").Val())
		})
	}
}

func TestFrozenServerIsLeftAtTheDeadline(t *testing.T) {
	server := redistest.Start(t)
	s := open(t, server.URL+"?read_timeout=1h")
	server.Signal(syscall.SIGSTOP)
	defer server.Signal(syscall.SIGCONT)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, _, err := s.Book(ctx, byRate(1, 1))
	var netErr net.Error
	require.ErrorAs(t, err, &netErr)
	assert.True(t, netErr.Timeout())
}

// lossy stands in front of a server, and drops the connection in place of the first reply to a booking for api.test.
func lossy(t *testing.T, addr string) (proxy string) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var wg sync.WaitGroup
	var lost atomic.Bool
	t.Cleanup(func() {
		assert.NoError(t, l.Close())
		wg.Wait()
	})
	pipe := func(from, to net.Conn, pass func([]byte) bool) {
		buf := make([]byte, 64<<10)
		for n, err := from.Read(buf); err == nil && pass(buf[:n]); n, err = from.Read(buf) {
			_, _ = to.Write(buf[:n])
		}
		_, _ = from.Close(), to.Close()
	}
	wg.Go(func() {
		for client, err := l.Accept(); err == nil; client, err = l.Accept() {
			server, err := net.Dial("tcp", addr)
			if !assert.NoError(t, err) {
				return
			}
			var doomed atomic.Bool
			wg.Go(func() {
				pipe(client, server, func(b []byte) bool {
					doomed.Store(bytes.Contains(b, []byte(key)) && !lost.Swap(true))
					return true
				})
			})
			wg.Go(func() { pipe(server, client, func([]byte) bool { return !doomed.Load() }) })
		}
	})
	return l.Addr().String()
}

func TestLostReplyIsNotBookedTwice(t *testing.T) {
	s := open(t, "redis://"+lossy(t, redistest.Start(t).Addr)+"?max_retries=3")
	_, _, err := s.Book(t.Context(), byRate(5, 1))
	require.Error(t, err)
	assertBooks(t, s, byRate(5, 9), 4, time.Hour)
}

func TestClusterOfThree(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	var nodes []*redistest.Server
	for i := range 3 {
		_, bus, _ := net.SplitHostPort(program.FreeAddr(t))
		node := redistest.Start(t, "--cluster-enabled", "yes", "--cluster-port", bus)
		nodes = append(nodes, node)
		require.NoError(t, node.Client.ClusterAddSlotsRange(ctx, i*16384/3, (i+1)*16384/3-1).Err())
		host, port, _ := net.SplitHostPort(node.Addr)
		require.NoError(t, nodes[0].Client.Do(ctx, "cluster", "meet", host, port, bus).Err())
	}
	require.Eventually(t, func() bool {
		return !slices.ContainsFunc(nodes, func(node *redistest.Server) bool {
			return !strings.Contains(node.Client.ClusterInfo(ctx).Val(), "cluster_state:ok")
		})
	}, patience, poll)

	_, err := redislimit.Open(ctx, nodes[0].URL)
	require.ErrorContains(t, err, "set Config.Cluster")

	first, second := open(t, nodes[0].URL, cluster), open(t, nodes[2].URL+"?addr="+nodes[1].Addr, cluster)
	for i := range 20 {
		b := byWindow(3, 2)
		b.Host, b.Rate, b.Burst = "host"+strconv.Itoa(i), hourly, 5
		assertBooks(t, first, b, 2, 0)
		assertBooks(t, second, b, 1, time.Hour)
	}
	for _, node := range nodes {
		assert.NotEmpty(t, node.Client.Keys(ctx, "*host*").Val())
		assert.NotContains(t, node.Client.Info(ctx, "errorstats").Val(), "MOVED", "each booking goes straight to its node")
	}

	// The slot of a key that does not exist yet goes to the next node.
	slot := nodes[0].Client.ClusterKeySlot(ctx, key).Val()
	heir := nodes[(slot*3/16384+1)%3]
	for _, node := range append([]*redistest.Server{heir}, nodes...) {
		require.NoError(t, node.Client.Do(ctx, "cluster", "setslot", slot, "node", heir.Client.ClusterMyID(ctx).Val()).Err())
	}
	assertBooks(t, first, byRate(5, 1), 1, 0)
	assert.EqualValues(t, 1, heir.Client.Exists(ctx, key).Val())

	host, port, _ := net.SplitHostPort(lossy(t, heir.Addr))
	require.NoError(t, heir.Client.Do(ctx, "config", "set", "cluster-announce-ip", host, "cluster-announce-port", port).Err())
	third := open(t, heir.URL, cluster)
	_, _, err = third.Book(ctx, byRate(5, 1))
	require.Error(t, err, "the reply is lost")
	assertBooks(t, third, byRate(5, 9), 3, time.Hour)
}
