package conn

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/nethttp"
	"github.com/resilienthttp/resilienthttp/internal/table"
)

const (
	// mostHealthy is how many hosts on the shared transport are remembered. Forgetting one closes nothing.
	mostHealthy = 1024
	// leastPrivate is how many hosts may have a transport of their own, unless the idle limit is higher.
	leastPrivate = 512
)

// hosts is the connections of a [Base].
type hosts struct {
	template   *nethttp.Template
	shared     *http.Transport
	plainIdle  int // how many idle connections to a host the original transport would keep
	newTimeout TimeoutFunc

	all table.Table[hostKey, *host]
	// private has the latest hosts to get a private pool. One that drops out goes back to the shared transport.
	private   table.Table[*host, *host]
	lateDials sync.Map    // a set of *flight
	virtual   atomic.Bool // a connection was made in a synctest bubble
}

type hostKey struct {
	hostname.Addr
	pin dial.Pin
}

func newHosts(template *nethttp.Template, plainIdle int, newTimeout TimeoutFunc) *hosts {
	hs := &hosts{template: template, plainIdle: cmp.Or(plainIdle, http.DefaultMaxIdleConnsPerHost), newTimeout: newTimeout}
	hs.shared = hs.newTransport(dial.Pin{})
	hs.private.Capacity = max(leastPrivate, hs.shared.MaxIdleConns)
	hs.private.Evicted = func(h *host) { go h.share() } // closing may block, and the table is locked
	hs.all.Capacity = mostHealthy + hs.private.Capacity
	hs.all.Busy = func(h *host) bool { return h.pool.Load().private() }
	return hs
}

// newTransport returns a transport whose dials to the name of pin, if that is set, go to its address.
func (hs *hosts) newTransport(pin dial.Pin) *http.Transport {
	t := hs.template.New()
	t.DialContext = hs.dialFunc(t.DialContext, pin, false)
	if t.DialTLSContext != nil {
		t.DialTLSContext = hs.dialFunc(t.DialTLSContext, pin, true)
	}
	return t
}

// limited reports whether the user has set MaxConnsPerHost, which net/http enforces only within one transport.
func (hs *hosts) limited() bool { return hs.shared.MaxConnsPerHost > 0 }

// acquire returns the entry of the host of u, which the caller must release. It
// ignores a pin for another name, as when a wrapper fetches a token from elsewhere.
func (hs *hosts) acquire(u *url.URL, pin dial.Pin) *table.Entry[hostKey, *host] {
	var key hostKey
	if key.Addr, _ = hostname.Of(nethttp.AsDialled(u)); pin.Name == key.Name {
		key.pin = pin
	}
	if entry := hs.all.Acquire(key); entry != nil {
		return entry
	}
	key.Name = strings.Clone(key.Name) // let go of the URL around it
	return hs.all.Add(key, func() *host { return newHost(hs, key) })
}

// keepOnly retires the pools of those addresses of a name that are not among pins.
func (hs *hosts) keepOnly(name hostname.Addr, pins []dial.Pin) {
	for _, entry := range hs.private.All() {
		if h := entry.Value; h.key.Addr == name && h.pinned() && !slices.Contains(pins, h.key.pin) {
			h.share()
		}
	}
}

// closeAll ends the late dials, and gives each transport to closeIdle.
func (hs *hosts) closeAll(closeIdle func(*http.Transport)) {
	for late := range hs.lateDials.Range {
		late.(*flight).stop()
	}
	closeIdle(hs.shared)
	for _, entry := range hs.private.All() {
		closeIdle(entry.Value.pool.Load().transport)
	}
}
