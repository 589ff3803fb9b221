package transport

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
)

// leastHosts is how many hosts may keep their connections, unless the idle limit is higher.
const leastHosts = 512

// hosts is the table of a base transport. net/http can close only all of a
// transport's idle connections, so each host gets clones of its own.
type hosts struct {
	template *http.Transport
	http2    bool
	dialer   dialer

	table   sync.Map     // hostKey to *host
	ticks   atomic.Int64 // counts the starts and ends of dials, and so puts events in order
	virtual atomic.Bool  // a connection was made in a synctest bubble
}

type hostKey struct {
	hostname.Addr
	pin dial.Pin
}

func (hs *hosts) find(key hostKey) *host {
	found, ok := hs.table.Load(key)
	if !ok {
		key.Name = strings.Clone(key.Name) // let go of the URL around it
		h := &host{hosts: hs, key: key}
		h.usual.Store(newPool(h))
		h.used.Store(hs.ticks.Load())
		found, _ = hs.table.LoadOrStore(key, h)
		hs.makeRoom(found.(*host))
	}
	h := found.(*host)
	if now := hs.ticks.Load(); h.used.Load() != now {
		h.used.Store(now)
	}
	return h
}

func (hs *hosts) each(yield func(*host) bool) {
	hs.table.Range(func(_, h any) bool { return yield(h.(*host)) })
}

// makeRoom forgets the least recently used hosts, other than keep, while there
// are too many hosts or too many idle connections.
func (hs *hosts) makeRoom(keep *host) {
	for limit := cmp.Or(hs.template.MaxIdleConns, leastHosts); ; {
		var oldest *host
		count, idle := 0, 0
		for h := range hs.each {
			count, idle = count+1, idle+h.idle()
			// A new pool beside one that is in use would get round MaxConnsPerHost.
			needed := h == keep || hs.limited() && h.usual.Load().active.Load() > 0
			if !needed && (oldest == nil || h.used.Load() < oldest.used.Load()) {
				oldest = h
			}
		}
		if oldest == nil || count <= max(limit, leastHosts) && idle < max(limit, keep.idle()+1) {
			return
		}
		hs.forget(oldest)
	}
}

// limited reports whether the user has set MaxConnsPerHost, which net/http enforces only within one pool.
func (hs *hosts) limited() bool { return hs.template.MaxConnsPerHost > 0 }

func (hs *hosts) forget(h *host) {
	if hs.table.CompareAndDelete(h.key, h) {
		h.usual.Load().retire()
		h.spare.Load().retire()
	}
}

// keepOnly forgets the addresses of a name that are not among pins.
func (hs *hosts) keepOnly(name hostname.Addr, pins []dial.Pin) {
	for h := range hs.each {
		if h.key.Addr == name && h.key.pin.Addr != "" && !slices.Contains(pins, h.key.pin) {
			hs.forget(h)
		}
	}
}

// abandon runs once the base transport has been garbage collected. That is outside
// any synctest bubble, from where closing one of its connections would crash.
func (hs *hosts) abandon() {
	if !hs.virtual.Load() {
		for h := range hs.each {
			hs.forget(h)
		}
	}
}
