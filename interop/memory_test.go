package interop

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"
)

// serveInMemory is serve for a bubble. Only the server's own Client reaches it.
func serveInMemory(t *testing.T, h http.HandlerFunc) *httptest.Server {
	return startInMemory(t, h, (*httptest.Server).Start)
}

// serveTLSInMemory is the same with TLS, over either protocol.
func serveTLSInMemory(t *testing.T, h http.Handler, http2 bool) *httptest.Server {
	return startInMemory(t, h, func(s *httptest.Server) {
		s.EnableHTTP2 = http2
		s.StartTLS()
	})
}

func startInMemory(t *testing.T, h http.Handler, start func(*httptest.Server)) *httptest.Server {
	listener := &memory{conns: make(chan net.Conn)}
	s := &httptest.Server{Listener: listener, Config: &http.Server{Handler: h}}
	start(s)
	s.Client().Transport.(*http.Transport).DialContext = listener.dial
	t.Cleanup(func() {
		time.Sleep(time.Hour) // so that handlers and our timers end
		s.Close()
	})
	return s
}

// memory is a listener and its dialer. Unlike a socket, it lets the clock of a synctest bubble run.
type memory struct {
	conns chan net.Conn
	once  sync.Once
}

func (m *memory) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 443} }

func (m *memory) Accept() (net.Conn, error) {
	if conn, open := <-m.conns; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

// Close must come after the last dial.
func (m *memory) Close() error {
	m.once.Do(func() { close(m.conns) })
	return nil
}

// dial joins two pipes by a relay, so that both ends can write at once, as TLS does when it closes.
func (m *memory) dial(context.Context, string, string) (net.Conn, error) {
	client, near := net.Pipe()
	far, server := net.Pipe()
	go relay(far, near)
	go relay(near, far)
	m.conns <- server
	return client, nil
}

func relay(to, from net.Conn) {
	_, _ = io.Copy(to, from) // until either end is closed
	_ = to.Close()
	_, _ = io.Copy(io.Discard, from)
}
