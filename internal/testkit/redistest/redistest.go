// Package redistest runs a real Redis for one test. REDIS_SERVER names another
// program to run in its place, such as valkey-server.
package redistest

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/program"
)

// Server is a running server.
type Server struct {
	*program.Process
	Addr, URL string
	// Client has no password.
	Client *redis.Client

	t    testing.TB
	args []string
}

// Start runs a server that keeps nothing on disk, with args added to its settings.
func Start(t testing.TB, args ...string) *Server {
	t.Helper()
	return start(t, nil, append([]string{"--save", ""}, args...))
}

// StartSentinel runs a sentinel that watches master under that name, with a quorum
// of 2. It takes a master that is silent for half a second to be down.
func StartSentinel(t testing.TB, name string, master *Server) *Server {
	t.Helper()
	host, port, _ := net.SplitHostPort(master.Addr)
	file := filepath.Join(t.TempDir(), "sentinel.conf")
	settings := fmt.Sprintf("sentinel monitor %[1]s %s %s 2\nsentinel down-after-milliseconds %[1]s 500\nsentinel failover-timeout %[1]s 2000\n", name, host, port)
	require.NoError(t, os.WriteFile(file, []byte(settings), 0o600))
	return start(t, []string{file, "--sentinel"}, nil)
}

func start(t testing.TB, first, last []string) *Server {
	t.Helper()
	addr := program.FreeAddr(t)
	host, port, _ := net.SplitHostPort(addr)
	s := &Server{Addr: addr, URL: "redis://" + addr, Client: redis.NewClient(&redis.Options{Addr: addr}), t: t}
	t.Cleanup(func() { require.NoError(t, s.Client.Close()) })
	s.args = slices.Concat(first, []string{"--bind", host, "--port", port}, last)
	s.Restart()
	return s
}

// Restart runs the server again, empty, once it has been killed.
func (s *Server) Restart() {
	s.t.Helper()
	path := program.Find(s.t, cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server"), "redis-server")
	s.Process = program.Start(s.t, s.Addr, path, s.args...)
}

// Scripts returns how many scripts the server has been asked to run.
func (s *Server) Scripts() (calls int) {
	s.t.Helper()
	info := s.Client.InfoMap(s.t.Context(), "commandstats")
	require.NoError(s.t, info.Err())
	for _, command := range []string{"cmdstat_eval", "cmdstat_evalsha"} {
		var n int
		_, _ = fmt.Sscanf(info.Item("Commandstats", command), "calls=%d", &n) // it is absent until it has run
		calls += n
	}
	return calls
}
