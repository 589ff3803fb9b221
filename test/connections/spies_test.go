package connections_test

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/testkit/memnet"
)

type (
	dialFunc   = func(ctx context.Context, network, addr string) (net.Conn, error)
	nextProtos = map[string]func(string, *tls.Conn) http.RoundTripper
)

func (tr *trial) dialAndNote(ctx context.Context, network, addr string) (net.Conn, error) {
	_, hasDeadline := ctx.Deadline()
	tr.note("dial", network, addr, ctx.Value(tenantKey{}), hasDeadline)
	return tr.Dial(ctx, network, addr)
}

func (tr *trial) dialTLS(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := tr.dialAndNote(ctx, network, addr)
	config := memnet.ClientTLS()
	config.ServerName, config.NextProtos = "own"+memnet.Domain, []string{"h2"}
	return tls.Client(conn, config), err
}

func withoutContext(dial dialFunc) func(network, addr string) (net.Conn, error) {
	return func(network, addr string) (net.Conn, error) { return dial(context.Background(), network, addr) }
}

// speak sets Protocols to just these.
func speak(protocols ...func(*http.Protocols, bool)) func(*trial) {
	return func(tr *trial) {
		tr.from.Protocols = new(http.Protocols)
		for _, set := range protocols {
			set(tr.from.Protocols, true)
		}
	}
}

// spy notes the size of each connection's first read and first write, and its first write deadline.
func (tr *trial) spy() {
	tr.from.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := tr.Dial(ctx, network, addr)
		return &spiedConn{Conn: conn, tr: tr}, err
	}
}

type spiedConn struct {
	net.Conn
	tr                    *trial
	read, wrote, deadline sync.Once
}

func (c *spiedConn) Read(p []byte) (int, error) {
	c.read.Do(func() { c.tr.note("read", len(p)) })
	return c.Conn.Read(p)
}

func (c *spiedConn) Write(p []byte) (int, error) {
	c.wrote.Do(func() { c.tr.note("wrote", len(p)) })
	return c.Conn.Write(p)
}

func (c *spiedConn) SetWriteDeadline(at time.Time) error {
	c.deadline.Do(func() { c.tr.note("write deadline", time.Until(at)) })
	return c.Conn.SetWriteDeadline(at)
}

// timedBody notes when it is first read.
type timedBody struct {
	io.ReadCloser
	tr    *trial
	since time.Time
	once  sync.Once
}

func (b *timedBody) Read(p []byte) (int, error) {
	b.once.Do(func() { b.tr.note("body read after", time.Since(b.since)) })
	return b.ReadCloser.Read(p)
}
