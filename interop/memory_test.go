package interop

import (
	"context"
	"io"
	"net"
	"sync"
)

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
