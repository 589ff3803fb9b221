package telemetry

import (
	"slices"
	"sync"
)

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
