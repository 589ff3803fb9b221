package transport

import (
	"cmp"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/mono"
)

// conn is one connection of a pool, below any TLS.
type conn struct {
	net.Conn
	pool              *pool
	dialed, connected int64 // the ticks at which its dial began and ended

	asked    atomic.Int64 // the mono.Time of its first Write
	answered atomic.Bool
	closed   atomic.Bool
	left     atomic.Bool // it is to carry no more requests
	shut     atomic.Bool // Write fails
}

func (c *conn) Write(p []byte) (int, error) {
	if c.shut.Load() {
		return 0, &net.OpError{Op: "write", Net: "tcp", Err: net.ErrClosed}
	}
	if c.asked.Load() == 0 && c.asked.CompareAndSwap(0, int64(mono.Now())) {
		time.AfterFunc(doorWait, c.knock)
	}
	return c.Conn.Write(p)
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 && !c.answered.Load() {
		c.answered.Store(true)
		c.admit()
	}
	return n, err
}

func (c *conn) Close() error {
	if !c.closed.Swap(true) {
		c.pool.open.Add(-1)
	}
	return c.Conn.Close()
}

// CloseWrite lets the user of an upgraded connection close one half of it.
func (c *conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// doorWait is the least that a new connection waits before idle ones make way for it.
const doorWait = 100 * time.Millisecond

// door is what a host's new connections show of its accept queue. A server that
// takes only so many connections leaves the rest in that queue, connected but
// unread, for as long as our idle ones hold their places.
type door struct {
	admitted int64         // the tick at which the newest connection that has had an answer was dialled
	quickest time.Duration // the least time from a connection's first Write to its first answer
}

func (c *conn) waited() time.Duration { return mono.Now().Sub(mono.Time(c.asked.Load())) }

// admit notes the first answer on c.
func (c *conn) admit() {
	h, waited := c.pool.host, c.waited()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.door = door{max(h.door.admitted, c.dialed), min(cmp.Or(h.door.quickest, waited), waited)}
}

// knock closes the host's idle connections if c may be waiting in the accept queue, and
// repeats until c is answered. The queue is in order, so an answer on a newer connection
// rules that out. A slow host is first given twice its quickest answer.
func (c *conn) knock() {
	h, waited := c.pool.host, c.waited()
	h.mu.Lock()
	door := h.door
	h.mu.Unlock()
	if c.answered.Load() || c.closed.Load() || door.admitted > c.connected {
		return
	}
	if waited > 2*door.quickest && h.idle() > 0 {
		h.closeIdle()
	}
	time.AfterFunc(max(waited/4, doorWait), c.knock)
}

// usage is which connection a request was given.
type usage struct {
	connected atomic.Bool
	conn      atomic.Pointer[conn] // nil for one that a user's TLS dialer made
}

func (u *usage) connection() *conn {
	if u == nil {
		return nil
	}
	return u.conn.Load()
}

// traceUsage returns a copy of req that reports its connection.
//
// If that connection has been left, the trace also ends it: only now is it certain that no
// other request is using it. The request's first Write is made to fail. As nothing has been
// sent, net/http then takes another connection, provided that it can rewind the body.
func traceUsage(req *http.Request) (*usage, *http.Request) {
	u, trace := new(usage), new(httptrace.ClientTrace)
	ctx := httptrace.WithClientTrace(req.Context(), trace) // which fills trace with the hooks from above
	above, rewinds := trace.GotConn, !body.NeedsTracking(req)
	trace.GotConn = func(info httptrace.GotConnInfo) {
		raw := info.Conn
		if secure, ok := raw.(*tls.Conn); ok {
			raw = secure.NetConn()
		}
		c, _ := raw.(*conn)
		if c != nil && c.left.Load() && rewinds {
			c.shut.Store(true)
			return
		}
		u.connected.Store(true)
		u.conn.Store(c)
		if above != nil {
			above(info)
		}
	}
	return u, req.WithContext(ctx)
}
