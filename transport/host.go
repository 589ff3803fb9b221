package transport

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
)

const (
	// A connection that is left costs a new handshake. A host is charged handshakeGap for
	// each, and may be handshakeCredit in debt: ten a second, after a burst of about five.
	// So a host that sheds load gets no storm of them.
	handshakeGap    = 100 * time.Millisecond
	handshakeCredit = 500 * time.Millisecond
	// watchTime is how long after a 502, 503 or 504 a host's requests are traced, to
	// learn which connection each one takes. A healthy host is spared that cost.
	watchTime = time.Minute
	// spareLife is how long a spare pool is trusted not to have died with the usual one.
	spareLife = time.Second
	// maxShunned is how many failed addresses of a name are remembered.
	maxShunned = 16
)

// host is the connections to one name and port, or to one pinned address of it.
type host struct {
	*hosts
	key hostKey

	usual atomic.Pointer[pool]
	spare atomic.Pointer[pool] // for requests that suspect the usual pool; may be nil

	used         atomic.Int64 // the tick of its latest request
	watchedUntil atomic.Int64 // a mono.Time, or zero
	several      atomic.Bool  // the name has more than one address

	mu        sync.Mutex
	shunned   []string  // addresses that have failed, the latest last
	paidUntil mono.Time // when the handshakes that leaving has cost are paid off
	door      door
}

// pool returns the pool for a request. One that asks for the spare pool, as the retry of
// a timeout does, gets new connections, to another address if there is one.
func (h *host) pool(spare bool) *pool {
	usual := h.usual.Load()
	if !spare || h.limited() {
		return usual
	}
	old := h.spare.Load()
	if old != nil && mono.Now().Sub(old.made) < spareLife {
		return old
	}
	p := newPool(h)
	if !h.spare.CompareAndSwap(old, p) {
		return h.pool(spare)
	}
	old.retire()
	h.shun(usual.address())
	return p
}

// replace leaves p for a new pool, which prefers another address. It does nothing if
// p has been left already, or the given number of handshakes cannot be afforded now.
func (h *host) replace(p *pool, handshakes int) {
	if p != h.usual.Load() && p != h.spare.Load() || !h.afford(handshakes) {
		return
	}
	p.leaveAddress()
	if h.limited() { // a second pool would get round MaxConnsPerHost
		p.transport.CloseIdleConnections()
		return
	}
	if !h.spare.CompareAndSwap(p, nil) {
		h.usual.CompareAndSwap(p, newPool(h)) // unless another request got there first
	}
	p.retire()
}

// afford charges the host for so many handshakes, unless it is too far in debt.
func (h *host) afford(handshakes int) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := mono.Now()
	if h.paidUntil > now.Add(handshakeCredit) {
		return false
	}
	h.paidUntil = max(h.paidUntil, now).Add(time.Duration(max(handshakes, 1)) * handshakeGap)
	return true
}

// shun puts addr at the end of the line for new pools.
func (h *host) shun(addr string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if addr != "" {
		h.shunned = append(slices.DeleteFunc(h.shunned, func(a string) bool { return a == addr }), addr)
		h.shunned = h.shunned[max(len(h.shunned)-maxShunned, 0):]
	}
}

// order sorts addrs for dialling: current, then those that have not failed, and
// then the rest by how long ago they did.
func (h *host) order(addrs []string, current string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	rank := func(addr string) int {
		if addr == current {
			return -2
		}
		return slices.Index(h.shunned, addr)
	}
	slices.SortStableFunc(addrs, func(a, b string) int { return rank(a) - rank(b) })
}

// watched reports whether requests are being traced. It clears a time that has passed, to spare later requests the clock.
func (h *host) watched() bool {
	until := h.watchedUntil.Load()
	return until != 0 && (mono.Now() < mono.Time(until) || !h.watchedUntil.CompareAndSwap(until, 0))
}

func (h *host) idle() int { return h.usual.Load().idle() + h.spare.Load().idle() }

func (h *host) closeIdle() {
	for _, p := range [...]*pool{h.usual.Load(), h.spare.Load()} {
		if p != nil {
			p.transport.CloseIdleConnections()
		}
	}
}
