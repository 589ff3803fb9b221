package dropin_test

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// A link holds up to this many writes of this size, as socket buffers would.
const (
	linkWrites    = 256
	linkWriteSize = 32 << 10
)

// network is a listener and its dialer in memory. Unlike a socket, it lets the
// clock of a synctest bubble run.
type network struct {
	accepted chan net.Conn
	closed   chan struct{}
	stop     func()

	uplink  int          // bytes a second from client to server; 0 is no limit
	refuse  atomic.Int32 // dials still to refuse
	dialled atomic.Int32

	mu    sync.Mutex
	links []*link
}

// link is one connection.
type link struct {
	client, server net.Conn
	silent         atomic.Bool // it loses whatever it is given
	broken         atomic.Bool // the client's writes fail
}

func newNetwork() *network {
	n := &network{accepted: make(chan net.Conn), closed: make(chan struct{})}
	n.stop = sync.OnceFunc(func() { close(n.closed) })
	return n
}

func (n *network) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 8443} }

func (n *network) Accept() (net.Conn, error) {
	select {
	case conn := <-n.accepted:
		return conn, nil
	case <-n.closed:
		return nil, net.ErrClosed
	}
}

func (n *network) Close() error {
	n.stop()
	n.eachLink((*link).drop)
	return nil
}

func (n *network) eachLink(f func(*link)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, l := range n.links {
		f(l)
	}
}

func (n *network) dial(context.Context, string, string) (net.Conn, error) {
	refused := &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	n.dialled.Add(1)
	if n.refuse.Load() > 0 {
		n.refuse.Add(-1)
		return nil, refused
	}
	client, near := net.Pipe()
	far, server := net.Pipe()
	l := &link{client: client, server: server}
	go l.carry(far, near, n.uplink)
	go l.carry(near, far, 0)
	n.mu.Lock()
	n.links = append(n.links, l)
	n.mu.Unlock()

	select {
	case n.accepted <- server:
		return socket{client, l}, nil
	case <-n.closed:
		l.drop()
		return nil, refused
	}
}

// carry moves bytes one way, through a buffer.
func (l *link) carry(to, from net.Conn, perSecond int) {
	buffer := make(chan []byte, linkWrites)
	go func() {
		defer close(buffer)
		for chunk := make([]byte, linkWriteSize); ; {
			n, err := from.Read(chunk)
			if err != nil {
				return
			}
			buffer <- slices.Clone(chunk[:n])
		}
	}()
	defer func() { _ = to.Close() }()
	for chunk := range buffer {
		if perSecond > 0 {
			time.Sleep(time.Duration(len(chunk)) * time.Second / time.Duration(perSecond))
		}
		if !l.silent.Load() {
			_, _ = to.Write(chunk) // what is sent to a closed end is lost
		}
	}
}

func (l *link) drop() {
	_, _ = l.client.Close(), l.server.Close()
}

// socket fails with the errors of a TCP connection.
type socket struct {
	net.Conn
	link *link
}

func (s socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if errors.Is(err, io.ErrClosedPipe) {
		err = &net.OpError{Op: "read", Net: "tcp", Err: net.ErrClosed}
	}
	return n, err
}

func (s socket) Write(p []byte) (n int, err error) {
	err = io.ErrClosedPipe
	if !s.link.broken.Load() {
		n, err = s.Conn.Write(p)
	}
	if errors.Is(err, io.ErrClosedPipe) {
		err = &net.OpError{Op: "write", Net: "tcp", Err: syscall.EPIPE}
	}
	return n, err
}
