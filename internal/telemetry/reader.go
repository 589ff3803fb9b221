package telemetry

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/transport"
)

// Reader reads the present state of the clients that share one observer. It is safe for concurrent use.
type Reader struct {
	Hosts        Labels
	MaxEndpoints int // how many have a label of their own at one time

	clients Clients[snapshot]
	lastID  atomic.Int64

	mu     sync.Mutex                  // held for a whole Read, so that snapshots are folded in the order that they were taken
	listed map[listing]endpoint        // as of the last Read
	series map[endpointLabels]endpoint // likewise
}

// snapshot is the status of one client.
type snapshot struct {
	transport.Status
	id int64
}

// Reading is the clients' status, added up. Each is made anew, so a host or an endpoint that is gone leaves no series.
type Reading struct {
	Clients  int
	Features map[transport.Kind]bool // those that any client has
	Values   map[Series]float64
}

// Series is the name of one of the [Figures], with the values of its labels in their order.
type Series struct {
	Name   string
	Labels [3]string
}

func (r *Reading) add(name string, n int, labels ...string) {
	s := Series{Name: name}
	copy(s.Labels[:], labels)
	r.Values[s] += float64(n)
}

// Watch adds a client, as [transport.Watcher] does.
func (r *Reader) Watch(read func() (transport.Status, bool)) {
	id := r.lastID.Add(1)
	r.clients.Add(func() (snapshot, bool) {
		status, ok := read()
		return snapshot{status, id}, ok
	})
}

// Read reads each client. It gives the hosts that they name a label, even before their first call.
func (r *Reader) Read() Reading {
	r.mu.Lock()
	defer r.mu.Unlock()
	clients := r.clients.Read()
	sum := Reading{Clients: len(clients), Features: map[transport.Kind]bool{}, Values: map[Series]float64{}}
	var level, cacheBytes, cacheEntries int
	for _, s := range clients {
		level = max(level, int(s.Level))
		cacheBytes += s.CacheBytes
		cacheEntries += s.CacheEntries
		if s.PolicyHash != "" {
			sum.Values[Series{"policy.info", [3]string{s.PolicyHash}}] = 1
		}
		for _, feature := range s.Features {
			sum.Features[feature] = true
		}
		for _, name := range s.Named {
			r.Hosts.Of(name, true)
		}
		for _, h := range s.Hosts {
			sum.addHost(r.Hosts.Of(h.Host, h.Named), &h)
		}
	}
	sum.add("degradation.level", level)
	sum.add("cache.bytes", cacheBytes)
	sum.add("cache.entries", cacheEntries)
	for labels, e := range r.fold(r.list(clients)) {
		sum.addEndpoint(labels.host, labels.endpoint, e)
	}
	return sum
}

func (r *Reading) addHost(host string, h *transport.HostStatus) {
	r.add("calls.in_flight", h.InFlight, host)
	r.add("calls.queued", h.Queued, host)
	r.add("bulkhead.slots", h.Slots, host)
	r.add("breakers.open", OneIf(h.WorstBreaker != transport.BreakerClosed), host)
	for _, state := range []transport.BreakerState{transport.BreakerClosed, transport.BreakerHalfOpen, transport.BreakerOpen} {
		r.add("breaker.state", OneIf(h.WorstBreaker == state), host, string(state))
	}
	r.add("endpoints.resting", 0, host) // its endpoints add to this
}

func (r *Reading) addEndpoint(host, name string, e endpoint) {
	r.add("endpoints.resting", e.resting, host)
	r.add("endpoint.state", e.well, host, name, "well")
	r.add("endpoint.state", e.resting, host, name, "resting")
	r.add("endpoint.in_flight", e.inFlight, host, name)
	r.add("endpoint.attempts", e.attempts, host, name)
	r.add("endpoint.failures", e.failures, host, name)
	r.add("endpoint.answers", e.answers, host, name)
	r.Values[Series{"endpoint.answer.seconds", [3]string{host, name}}] = e.answerTime.Seconds()
}

// Clients is the clients that share one observer, each as a function that reads an S
// from it. It is safe for concurrent use.
type Clients[S any] struct {
	mu    sync.Mutex
	reads []func() (S, bool)
}

// Add adds a client. Its read must report false once the client has been garbage collected.
func (c *Clients[S]) Add(read func() (S, bool)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.reads) == cap(c.reads) { // drop the clients that are gone, since nobody may ever call Read
		live := len(c.read())
		c.reads = slices.Grow(c.reads, live) // so that the next sweep is as many Adds away
	}
	c.reads = append(c.reads, read)
}

// Read reads each client, and forgets those that are gone.
func (c *Clients[S]) Read() []S {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.read()
}

func (c *Clients[S]) read() (all []S) {
	c.reads = slices.DeleteFunc(c.reads, func(read func() (S, bool)) bool {
		s, ok := read()
		if ok {
			all = append(all, s)
		}
		return !ok
	})
	return all
}
