// Package replicas gives tests one name with a real loopback server at each of its addresses.
package replicas

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/program"
)

// Name is what httptest's certificate is for. Only a Set's own DNS is ever asked for it.
const Name = "example.com"

// Set is the replicas of one name: 127.0.0.2, 127.0.0.3 and so on, all on one port.
type Set struct {
	DNS
	URL   string
	Addrs []netip.Addr
	Open  atomic.Int32 // connections, over all replicas

	t       testing.TB
	port    uint16
	http2   bool
	handle  Handler
	servers []*httptest.Server
}

// Handler answers a request to the i-th replica.
type Handler func(i int, w http.ResponseWriter, r *http.Request)

// Start starts n replicas, which speak HTTP/2 with TLS or else plain HTTP/1.
func Start(t testing.TB, n int, http2 bool, handle Handler) *Set {
	probe, err := net.Listen("tcp", "127.0.0.2:0")
	if err != nil {
		t.Skip("needs loopback addresses beyond 127.0.0.1; on macOS, add them with: ifconfig lo0 alias 127.0.0.2")
	}
	require.NoError(t, probe.Close())
	free := program.FreeAddr(t)
	hold, err := net.Listen("tcp", free) // so that no other Set is given the port
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, hold.Close()) })

	s := &Set{t: t, port: netip.MustParseAddrPort(free).Port(), http2: http2, handle: handle, servers: make([]*httptest.Server, n)}
	for i := range n {
		s.Addrs = append(s.Addrs, netip.AddrFrom4([4]byte{127, 0, 0, byte(i + 2)}))
		s.Up(i)
	}
	s.Set(0, s.Addrs...)
	_, port, _ := net.SplitHostPort(free)
	s.URL = map[bool]string{false: "http://", true: "https://"}[http2] + net.JoinHostPort(Name, port)
	return s
}

// Addr returns the address and port of the i-th replica.
func (s *Set) Addr(i int) string { return netip.AddrPortFrom(s.Addrs[i], s.port).String() }

// Up starts the i-th replica.
func (s *Set) Up(i int) {
	l, err := net.Listen("tcp", s.Addr(i))
	require.NoError(s.t, err)
	server := &httptest.Server{Listener: l, EnableHTTP2: s.http2, Config: &http.Server{
		Handler:     http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.handle(i, w, r) }),
		ErrorLog:    slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
		BaseContext: func(net.Listener) context.Context { return s.t.Context() },
		ConnState: func(_ net.Conn, state http.ConnState) {
			s.Open.Add(map[http.ConnState]int32{http.StateNew: 1, http.StateClosed: -1}[state])
		},
	}}
	if s.http2 {
		server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
		server.StartTLS()
	} else {
		server.Start()
	}
	s.servers[i] = server
	s.t.Cleanup(server.Close)
}

// Down shuts the i-th replica down gracefully. It refuses connections until Up.
func (s *Set) Down(i int) { require.NoError(s.t, s.servers[i].Config.Shutdown(s.t.Context())) }

// Certificate returns the certificate and key of the replicas, which must speak HTTP/2.
func (s *Set) Certificate() tls.Certificate { return s.servers[0].TLS.Certificates[0] }

// Transport returns a new plain transport that can reach s.
func (s *Set) Transport() *http.Transport {
	t := s.servers[0].Client().Transport.(*http.Transport).Clone()
	t.DialContext = s.Dialer().DialContext
	s.t.Cleanup(t.CloseIdleConnections)
	return t
}
