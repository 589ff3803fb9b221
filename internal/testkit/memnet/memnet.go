// Package memnet gives tests any number of hosts in memory, where the clock of a synctest bubble can run.
package memnet

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"testing"
)

// MostStreams is how many requests the server takes at once on an HTTP/2 connection.
const MostStreams = 100

// Net is one server that answers at every address. It speaks each [Protocol], and is also a proxy to itself.
type Net struct {
	// TLS is the server's side of each handshake. It may be edited before the first dial.
	TLS *tls.Config
	// Heard, if set before the first dial, is given all that the server reads, after decryption.
	Heard func(p []byte)

	t        testing.TB
	accepted chan net.Conn

	mu      sync.Mutex
	dialled []string
	open    map[*link]bool
}

// Start starts a Net, which stops with the test.
func Start(t testing.TB, handler http.HandlerFunc) *Net {
	n := &Net{t: t, TLS: serverTLS(), accepted: make(chan net.Conn), open: map[*link]bool{}}
	server := &http.Server{
		Protocols:   new(http.Protocols),
		HTTP2:       &http.HTTP2Config{MaxConcurrentStreams: MostStreams},
		ErrorLog:    slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
		BaseContext: func(net.Listener) context.Context { return t.Context() },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodConnect {
				handler(w, r)
			} else if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
				n.admit(conn.(reading).Conn) // Heard is to be given only what the tunnel carries
			}
		}),
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true) // admit has taken any TLS off
	go server.Serve(listener{n})               //nolint:errcheck // it ends with the test
	t.Cleanup(func() { n.each((*link).cut) })
	return n
}

// Dial connects to the server, whatever addr is.
func (n *Net) Dial(_ context.Context, _, addr string) (net.Conn, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := n.t.Context().Err(); err != nil {
		return nil, err
	}
	l := newLink(func(l *link) {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.open, l)
	})
	n.dialled, n.open[l] = append(n.dialled, addr), true
	go n.admit(l.server)
	return l, nil
}

// admit hands conn to the server, after a TLS handshake if the client begins one.
func (n *Net) admit(conn net.Conn) {
	const handshakeRecord = 0x16
	buffered := bufio.NewReaderSize(conn, 16)
	conn = reading{conn, buffered}
	if first, err := buffered.Peek(1); err == nil && first[0] == handshakeRecord {
		conn = tls.Server(conn, n.TLS)
	}
	select {
	case n.accepted <- reading{conn, io.TeeReader(conn, ear(n.Heard))}:
	case <-n.t.Context().Done():
	}
}

// Dialled returns the address of each dial so far.
func (n *Net) Dialled() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.dialled)
}

// Open returns how many connections the client has not closed.
func (n *Net) Open() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.open)
}

// Silence makes the connections that are open lose all that they are given.
func (n *Net) Silence() { n.each(func(l *link) { l.silent.Store(true) }) }

func (n *Net) each(do func(*link)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for l := range n.open {
		do(l)
	}
}

// Protocol is a way to reach a host.
type Protocol struct {
	Name       string
	TLS, HTTP2 bool
	Proxy      string // its scheme, if there is one
}

// The protocols.
var (
	HTTP1       = Protocol{Name: "HTTP1"}
	HTTPS1      = Protocol{Name: "HTTP1 over TLS", TLS: true}
	HTTP2       = Protocol{Name: "HTTP2", TLS: true, HTTP2: true}
	H2C         = Protocol{Name: "h2c", HTTP2: true}
	Proxied     = Protocol{Name: "HTTP1 through a proxy", Proxy: "http"}
	Tunnel      = Protocol{Name: "HTTP2 through a proxy", TLS: true, HTTP2: true, Proxy: "http"}
	TunnelInTLS = Protocol{Name: "HTTP1 over TLS through a proxy over TLS", TLS: true, Proxy: "https"}

	Protocols = []Protocol{HTTP1, HTTPS1, HTTP2, H2C, Proxied, Tunnel, TunnelInTLS}
)

// URL returns the root of a host, whose name must have no dot.
func (p Protocol) URL(host string) string {
	if p.TLS {
		return "https://" + host + Domain
	}
	return "http://" + host + Domain
}

// Transport returns a new plain transport that reaches n by p.
func (n *Net) Transport(p Protocol) *http.Transport {
	t := &http.Transport{DialContext: n.Dial, TLSClientConfig: ClientTLS(), ForceAttemptHTTP2: p.HTTP2}
	if p.HTTP2 && !p.TLS {
		t.Protocols = new(http.Protocols)
		t.Protocols.SetUnencryptedHTTP2(true)
	}
	if p.Proxy != "" {
		t.Proxy = http.ProxyURL(&url.URL{Scheme: p.Proxy, Host: "proxy" + Domain + ":3128"})
	}
	return t
}

type listener struct{ *Net }

func (listener) Addr() net.Addr { return new(net.TCPAddr) }
func (listener) Close() error   { return nil }

func (l listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.accepted:
		return conn, nil
	case <-l.t.Context().Done():
		return nil, net.ErrClosed
	}
}

type reading struct {
	net.Conn
	from io.Reader
}

func (r reading) Read(p []byte) (int, error) { return r.from.Read(p) }

type ear func(p []byte)

func (e ear) Write(p []byte) (int, error) {
	if e != nil {
		e(p)
	}
	return len(p), nil
}
