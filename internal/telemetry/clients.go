package telemetry

import (
	"slices"
	"sync"

	"github.com/resilienthttp/resilienthttp/transport"
)

// Clients reads an S from each client that shares an observer. It is safe for concurrent use.
type Clients[S any] struct {
	mu    sync.Mutex
	reads []func() (S, bool)
}

// Add adds a client. Once that has been garbage collected, read reports false.
func (c *Clients[S]) Add(read func() (S, bool)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reads = append(c.reads, read)
}

// Read reads each client, and forgets those that are gone.
func (c *Clients[S]) Read() (all []S) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reads = slices.DeleteFunc(c.reads, func(read func() (S, bool)) bool {
		s, ok := read()
		if ok {
			all = append(all, s)
		}
		return !ok
	})
	return all
}

// Sum adds up the status of several clients.
func Sum(all []transport.Status) (sum transport.Status) {
	for _, s := range all {
		sum.Hosts, sum.Named = append(sum.Hosts, s.Hosts...), append(sum.Named, s.Named...)
		sum.Features = append(sum.Features, s.Features...)
		sum.Level = max(sum.Level, s.Level)
		sum.CacheBytes += s.CacheBytes
		sum.CacheEntries += s.CacheEntries
	}
	sum.Features = slices.Compact(slices.Sorted(slices.Values(sum.Features)))
	return sum
}
