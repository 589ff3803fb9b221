package transport

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/nethttp"
)

const (
	// mostHosts is how many hosts on the shared transport are remembered. Forgetting one closes nothing.
	mostHosts = 1024
	// leastPrivate is how many hosts may have a transport of their own, unless the idle limit is higher.
	leastPrivate = 512
)

// hosts is the connections of a base transport. Healthy hosts share one http.Transport. net/http
// cannot be told to stop using one host's connections, so a host that must leave them gets a private one.
type hosts struct {
	template  *nethttp.Template
	shared    *http.Transport
	dialer    dialer
	plainIdle int // how many idle connections to a host the original transport would keep

	table   sync.Map    // hostKey to *host
	virtual atomic.Bool // a connection was made in a synctest bubble

	mu            sync.Mutex
	seen, private []*host // oldest first
	// lateDials ends with the next CloseIdleConnections, and with it the dials that no attempt is waiting for.
	lateDials    context.Context
	endLateDials context.CancelFunc
}

type hostKey struct {
	hostname.Addr
	pin dial.Pin
}

func newHosts(template *nethttp.Template, plainIdle int) *hosts {
	hs := &hosts{template: template, dialer: newDialer(template.Settings), plainIdle: cmp.Or(plainIdle, http.DefaultMaxIdleConnsPerHost)}
	hs.shared = hs.newTransport(dial.Pin{})
	return hs
}

// limited reports whether the user has set MaxConnsPerHost, which net/http enforces only within one transport.
func (hs *hosts) limited() bool { return hs.shared.MaxConnsPerHost > 0 }

func (hs *hosts) find(key hostKey) *host {
	if found, ok := hs.table.Load(key); ok {
		return found.(*host)
	}
	key.Name = strings.Clone(key.Name) // let go of the URL around it
	h := newHost(hs, key)
	if found, raced := hs.table.LoadOrStore(key, h); raced {
		return found.(*host)
	}
	if h.pool.Load().private() {
		hs.addPrivate(h)
	} else if old := hs.push(&hs.seen, h, mostHosts); old != nil && !old.pool.Load().private() {
		hs.table.CompareAndDelete(old.key, old)
	}
	return h
}

// addPrivate takes in a host that has just been given a private transport.
func (hs *hosts) addPrivate(h *host) {
	hs.table.Store(h.key, h) // it may have been forgotten while its request was in flight
	if old := hs.push(&hs.private, h, max(leastPrivate, hs.shared.MaxIdleConns)); old != nil {
		hs.forget(old)
	}
}

// push appends h to queue. If that makes more than most, it removes the oldest and returns it.
func (hs *hosts) push(queue *[]*host, h *host, most int) (oldest *host) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if *queue = append(*queue, h); len(*queue) > most {
		oldest = (*queue)[0]
		*queue = (*queue)[1:]
	}
	return oldest
}

func (hs *hosts) forget(h *host) {
	hs.table.CompareAndDelete(h.key, h)
	retire(h.pool.Load().transport)
}

// keepOnly forgets the addresses of a name that are not among pins.
func (hs *hosts) keepOnly(name hostname.Addr, pins []dial.Pin) {
	lost := func(h *host) bool {
		return h.key.Addr == name && h.key.pin.Addr != "" && !slices.Contains(pins, h.key.pin)
	}
	hs.mu.Lock()
	all := hs.private
	hs.private = slices.DeleteFunc(slices.Clone(all), lost)
	hs.mu.Unlock()
	for _, h := range all {
		if lost(h) {
			hs.forget(h)
		}
	}
}

// closeAll ends the late dials, and gives each transport to closeIdle.
func (hs *hosts) closeAll(closeIdle func(*http.Transport)) {
	hs.mu.Lock()
	private := hs.private
	if hs.lateDials != nil {
		hs.endLateDials()
		hs.lateDials = nil
	}
	hs.mu.Unlock()
	closeIdle(hs.shared)
	for _, h := range private {
		closeIdle(h.pool.Load().transport)
	}
}

// untilClosed returns the context that the next closeAll ends.
func (hs *hosts) untilClosed() context.Context {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.lateDials == nil {
		hs.lateDials, hs.endLateDials = context.WithCancel(context.Background())
	}
	return hs.lateDials
}

// abandon runs once the base transport has been garbage collected. That is outside
// any synctest bubble, from where closing one of its connections would crash.
func (hs *hosts) abandon() {
	if !hs.virtual.Load() {
		hs.closeAll(retire)
	}
}
