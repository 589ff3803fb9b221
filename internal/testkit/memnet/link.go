package memnet

import (
	"bytes"
	"io"
	"net"
	"sync/atomic"
)

// backlog is how many writes a link holds in each direction. A bare net.Pipe holds none, and TLS then deadlocks.
const backlog = 128

// link is the client's end of a connection.
type link struct {
	net.Conn
	server  net.Conn
	silent  atomic.Bool
	onClose func(*link)
}

func newLink(onClose func(*link)) *link {
	client, near := net.Pipe()
	server, far := net.Pipe()
	l := &link{Conn: client, server: server, onClose: onClose}
	go l.relay(near, far)
	go l.relay(far, near)
	return l
}

func (l *link) relay(from, to net.Conn) {
	queue := make(chan []byte, backlog)
	go func() {
		_, _ = io.CopyBuffer(ear(func(p []byte) { queue <- bytes.Clone(p) }), from, make([]byte, 4<<10))
		close(queue)
	}()
	for p := range queue {
		if !l.silent.Load() {
			_, _ = to.Write(p) // a closed end loses it
		}
	}
	_ = to.Close()
}

func (l *link) Close() error {
	l.onClose(l)
	return l.Conn.Close()
}

func (l *link) cut() { _, _ = l.server.Close(), l.Conn.Close() }
