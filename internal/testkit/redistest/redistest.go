// Package redistest runs a real Redis for one test. REDIS_SERVER names another
// program to run in its place, such as valkey-server.
package redistest

import (
	"cmp"
	"fmt"
	"net"
	"os"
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
	addr := program.FreeAddr(t)
	host, port, _ := net.SplitHostPort(addr)
	s := &Server{Addr: addr, URL: "redis://" + addr, Client: redis.NewClient(&redis.Options{Addr: addr}), t: t}
	t.Cleanup(func() { require.NoError(t, s.Client.Close()) })
	s.args = append([]string{"--bind", host, "--port", port, "--save", ""}, args...)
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
