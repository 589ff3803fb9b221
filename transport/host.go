package transport

import (
	"cmp"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/nethttp"
)

const (
	// A connection that is left costs a new handshake. A host is charged handshakeGap for
	// each, and may be handshakeCredit in debt: ten a second, after a burst of about five.
	// So a host that sheds load gets no storm of them.
	handshakeGap    = 100 * time.Millisecond
	handshakeCredit = 500 * time.Millisecond
	// troubleLasts is how long after a failure we choose a host's addresses, and trace which connection each request takes.
	troubleLasts = 5 * time.Minute
	// freshFor is how long a new pool is trusted not to have died in silence.
	freshFor = time.Second
	// mostAvoided is how many failed addresses of a host are remembered, and how many failed connections.
	mostAvoided = 16
)

// host is one name and port, or one pinned address of it.
type host struct {
	*hosts
	key  hostKey
	pool atomic.Pointer[pool]

	troubledUntil atomic.Int64 // a mono.Time, or zero while the host is healthy
	several       atomic.Bool  // the name has more than one address
	dialling      atomic.Int32
	// These hand the connection of a late dial to a dial that is still awaited, without and with a user's TLS dialer.
	late, lateTLS chan net.Conn
	// turns keeps the dials to MaxConnsPerHost, since net/http does not count the late ones. It is nil with no such limit.
	turns *semaphore.Weighted

	mu        sync.Mutex
	address   string     // that was dialled last
	shunned   []string   // addresses that have failed, the latest last
	left      []net.Conn // that are to carry no more requests
	paidUntil mono.Time  // when the handshakes that leaving has cost are paid off
}

func newHost(hs *hosts, key hostKey) *host {
	h := &host{hosts: hs, key: key, late: make(chan net.Conn), lateTLS: make(chan net.Conn)}
	if hs.limited() {
		h.turns = semaphore.NewWeighted(int64(hs.shared.MaxConnsPerHost))
	}
	if key.pin.Addr != "" {
		h.pool.Store(h.newPrivatePool())
	} else {
		h.pool.Store(&pool{host: h, transport: hs.shared})
	}
	return h
}

func (h *host) newPrivatePool() *pool {
	t := h.newTransport(h.key.pin)
	t.IdleConnTimeout = cmp.Or(t.IdleConnTimeout, privateIdleTimeout)
	return &pool{host: h, transport: t, made: mono.Now()}
}

// troubled reports whether the host has failed lately. It clears a time that has passed, to spare later requests the clock.
func (h *host) troubled() bool {
	until := h.troubledUntil.Load()
	return until != 0 && (mono.Now() < mono.Time(until) || !h.troubledUntil.CompareAndSwap(until, 0))
}

func (h *host) noteTrouble() { h.troubledUntil.Store(int64(mono.Now().Add(troubleLasts))) }

// refresh is for a request that suspects the HTTP/2 connection in use.
func (h *host) refresh(req *http.Request) {
	if p := h.pool.Load(); p.http2.Load() && mono.Now().Sub(p.made) >= freshFor && !h.limited() {
		h.replace(p, req, nil)
	}
}

// replace leaves p for a new pool, which avoids the address of conn, or the latest address if conn is
// nil. It does nothing if p has been left already, or if the handshakes cannot be afforded now.
//
// The host does not go back to the shared transport, where a bad connection may still be open. But
// once its trouble has passed, the private one dials and sends just as the shared one does.
func (h *host) replace(p *pool, req *http.Request, conn net.Conn) {
	if p != h.pool.Load() || !h.afford(p.size()) {
		return
	}
	h.shun(conn)
	switch {
	case h.limited(): // a second transport would get round MaxConnsPerHost
		nethttp.Close(p.transport, req, mostClosed)
	case !h.pool.CompareAndSwap(p, h.newPrivatePool()): // another request got there first
	case p.private():
		retire(p.transport)
	default:
		h.addPrivate(h)
		nethttp.Close(h.shared, req, mostClosed)
	}
}

// afford charges the host for so many handshakes, unless it is too far in debt.
func (h *host) afford(handshakes int) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := mono.Now()
	if h.paidUntil > now.Add(handshakeCredit) {
		return false
	}
	h.paidUntil = max(h.paidUntil, now).Add(time.Duration(handshakes) * handshakeGap)
	return true
}

// shun puts the address of conn, or the latest address if conn is nil, at the end of the line for new connections.
func (h *host) shun(conn net.Conn) {
	h.noteTrouble()
	addr := addressOf(conn)
	h.mu.Lock()
	defer h.mu.Unlock()
	addr = cmp.Or(addr, h.address)
	h.shunned = remember(slices.DeleteFunc(h.shunned, func(a string) bool { return a == addr }), addr)
}

// leave keeps later requests off an HTTP/1 connection.
func (h *host) leave(conn net.Conn) {
	h.shun(conn)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.left = remember(h.left, conn)
}

func (h *host) hasLeft(conn net.Conn) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.ContainsFunc(h.left, func(left net.Conn) bool { return nethttp.Identical(left, conn) })
}

func remember[T any](list []T, item T) []T {
	return append(list, item)[max(len(list)+1-mostAvoided, 0):]
}

func addressOf(conn net.Conn) string {
	if conn == nil || conn.RemoteAddr() == nil {
		return ""
	}
	return conn.RemoteAddr().String()
}

// trace returns a copy of req that stores its connection in used. If that connection has been
// left, the trace makes net/http take another: only now is it certain that no other request is using it.
func (h *host) trace(req *http.Request, used *atomic.Pointer[net.Conn]) *http.Request {
	trace := new(httptrace.ClientTrace)
	ctx := httptrace.WithClientTrace(req.Context(), trace) // which fills trace with the hooks from above
	above, rewinds := trace.GotConn, !body.NeedsTracking(req)
	trace.GotConn = func(info httptrace.GotConnInfo) {
		if rewinds && h.hasLeft(info.Conn) && nethttp.Spurn(info.Conn) {
			return
		}
		if used.Store(&info.Conn); above != nil {
			above(info)
		}
	}
	return req.WithContext(ctx)
}
