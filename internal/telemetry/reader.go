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
	listed map[listing]Endpoint        // as of the last Read
	series map[EndpointLabels]Endpoint // likewise
}

// snapshot is the status of one client.
type snapshot struct {
	transport.Status
	id int64
}

// Reading is the clients' status, added up.
type Reading struct {
	transport.Status
	Clients      int
	PolicyHashes map[string]bool             // of the clients that have a file
	Endpoints    map[EndpointLabels]Endpoint // must not be changed
}

// Watch adds a client, as [transport.Watcher] does.
func (r *Reader) Watch(read func() (transport.Status, bool)) {
	id := r.lastID.Add(1)
	r.clients.Add(func() (snapshot, bool) {
		status, ok := read()
		return snapshot{status, id}, ok
	})
}

// Read reads each client.
func (r *Reader) Read() Reading {
	r.mu.Lock()
	defer r.mu.Unlock()
	clients := r.clients.Read()
	sum := Reading{Clients: len(clients), PolicyHashes: map[string]bool{}, Endpoints: r.fold(r.list(clients))}
	for _, s := range clients {
		sum.Hosts, sum.Named = append(sum.Hosts, s.Hosts...), append(sum.Named, s.Named...)
		sum.Features = append(sum.Features, s.Features...)
		sum.Level = max(sum.Level, s.Level)
		sum.CacheBytes += s.CacheBytes
		sum.CacheEntries += s.CacheEntries
		if s.PolicyHash != "" {
			sum.PolicyHashes[s.PolicyHash] = true
		}
	}
	sum.Features = slices.Compact(slices.Sorted(slices.Values(sum.Features)))
	return sum
}

// ByLabel groups hosts by their label.
func (r *Reader) ByLabel(hosts []transport.HostStatus) map[string][]*transport.HostStatus {
	groups := make(map[string][]*transport.HostStatus)
	for i, h := range hosts {
		label := r.Hosts.Of(h.Host, h.Named)
		groups[label] = append(groups[label], &hosts[i])
	}
	return groups
}

// Sum adds up what read finds in each of all.
func Sum[S any](all []*S, read func(*S) int) (sum int) {
	for _, s := range all {
		sum += read(s)
	}
	return sum
}
