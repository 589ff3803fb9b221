package conn

import (
	"cmp"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/nethttp"
	"github.com/resilienthttp/resilienthttp/internal/table"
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
	latestAddress atomic.Value // the string that was dialled last
	dialling      atomic.Int32 // dials that an attempt is waiting for
	// late hands the connection of a late dial to a dial that is still awaited. The key says whether a user's TLS dialer made it.
	late map[bool]chan dialled
	// turns keeps the dials to MaxConnsPerHost, since net/http does not count the late ones.
	turns *semaphore.Weighted

	jitter float64 // the share of MaxConnectionAge by which the host is early
	// used has the latest connections, by identity. It is filled only under both MaxConnectionAge and MaxConnsPerHost.
	used table.Table[reflect.Value, usedConn]

	mu        sync.Mutex
	shunned   []string   // addresses that have failed, the latest last
	left      []net.Conn // that are to carry no more requests
	paidUntil mono.Time  // when the handshakes that leaving has cost are paid off
}

func newHost(hs *hosts, key hostKey) *host {
	h := &host{hosts: hs, key: key, late: map[bool]chan dialled{false: make(chan dialled), true: make(chan dialled)}}
	most := math.MaxInt
	if hs.limited() {
		most = hs.shared.MaxConnsPerHost
		h.used.Capacity = 2 * min(most, mostClosed)
	}
	h.jitter = rand.Float64() * mostJitter
	h.turns = semaphore.NewWeighted(int64(most))
	h.pool.Store(&pool{host: h, transport: hs.shared})
	return h
}

func (h *host) pinned() bool { return h.key.pin.Addr != "" }

// troubled reports whether the host has failed lately. It clears a time that has passed, to spare later requests the clock.
func (h *host) troubled() bool {
	until := h.troubledUntil.Load()
	return until != 0 && (mono.Now() < mono.Time(until) || !h.troubledUntil.CompareAndSwap(until, 0))
}

func (h *host) noteTrouble() { h.troubledUntil.Store(int64(mono.Now().Add(troubleLasts))) }

// poolFor returns the pool for req. That is a new one if path suspects the HTTP/2
// connection in use or finds it too old, and always a private one for a pinned address.
func (h *host) poolFor(req *http.Request, path dial.Path) *pool {
	if p := h.pool.Load(); path.Fresh && p.http2.Load() && mono.Now().Sub(p.made) >= freshFor && !h.limited() {
		h.leavePool(p, req, nil)
	}
	p := h.currentPool()
	if path.MaxAge > 0 {
		h.renewOld(p, req, path.MaxAge)
		p = h.currentPool()
		p.retireAt(path.MaxAge)
	}
	return p
}

func (h *host) currentPool() *pool {
	p := h.pool.Load()
	for ; h.pinned() && !p.private(); p = h.pool.Load() {
		h.replace(p, 0)
	}
	return p
}

// leavePool leaves all the connections of p after a failure, and shuns the address of conn. It cuts no
// request. It does nothing if p has been left already, or if the handshakes cannot be afforded now.
//
// The host does not go back to the shared transport when its trouble has passed, since a bad connection
// may still be open there. But the private one then dials and sends just as the shared one does.
func (h *host) leavePool(p *pool, req *http.Request, conn net.Conn) {
	if p != h.pool.Load() || !h.afford(p.size()) {
		return
	}
	h.shun(conn)
	if h.limited() { // a second transport would get round MaxConnsPerHost
		nethttp.Close(p.transport, req, mostClosed)
	} else if h.replace(p, 0) && !p.private() {
		nethttp.Close(h.shared, req, mostClosed)
	}
}

// replace puts a new private pool in the place of p, with mostConns as its MaxConnsPerHost
// unless that is 0. It reports false if another request got there first.
func (h *host) replace(p *pool, mostConns int) bool {
	t := h.newTransport(h.key.pin)
	t.MaxConnsPerHost = cmp.Or(mostConns, t.MaxConnsPerHost)
	t.IdleConnTimeout = cmp.Or(t.IdleConnTimeout, privateIdleTimeout)
	if !h.pool.CompareAndSwap(p, &pool{host: h, transport: t, made: mono.Now()}) {
		return false
	}
	h.private.Add(h, func() *host { return h }).Release()
	p.retire()
	return true
}

// share gives up the host's private pool.
func (h *host) share() { h.pool.Swap(&pool{host: h, transport: h.shared}).retire() }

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
	latest, _ := h.latestAddress.Load().(string)
	addr := cmp.Or(addressOf(conn), latest)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.shunned = remember(slices.DeleteFunc(h.shunned, func(a string) bool { return a == addr }), addr)
}

// leaveConn keeps later requests off an HTTP/1 connection.
func (h *host) leaveConn(conn net.Conn) {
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

// trace returns the request to send in place of req, and a function that tells which connection it has taken, or nil.
// Only the requests of a troubled host are traced. If the connection has been left, the trace
// makes net/http take another: only now is it certain that no other request is using it.
func (h *host) trace(req *http.Request) (*http.Request, func() net.Conn) {
	if !h.troubled() {
		return req, func() net.Conn { return nil }
	}
	var used atomic.Pointer[net.Conn]
	used.Store(new(net.Conn))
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
	return req.WithContext(ctx), func() net.Conn { return *used.Load() }
}
