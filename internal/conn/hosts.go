package conn

import (
	"net/http"
	"net/url"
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

// hosts is the connections of a [Base].
type hosts struct {
	template   *nethttp.Template
	shared     *http.Transport
	plainIdle  int // how many idle connections to a host the original transport would keep
	newTimeout TimeoutFunc

	table     sync.Map    // hostKey to *host
	lateDials sync.Map    // a set of *flight
	virtual   atomic.Bool // a connection was made in a synctest bubble

	mu            sync.Mutex
	seen, private []*host // oldest first
}

type hostKey struct {
	hostname.Addr
	pin dial.Pin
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

// find returns the host of u. It ignores a pin for another name, as when a wrapper fetches a token from elsewhere.
func (hs *hosts) find(u *url.URL, pin dial.Pin) *host {
	var key hostKey
	if key.Addr, _ = hostname.Of(u); pin.Name == key.Name {
		key.pin = pin
	}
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
	hs.mu.Unlock()
	for late := range hs.lateDials.Range {
		late.(*flight).stop()
	}
	closeIdle(hs.shared)
	for _, h := range private {
		closeIdle(h.pool.Load().transport)
	}
}
