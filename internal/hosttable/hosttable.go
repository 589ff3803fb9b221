// Package hosttable keeps a bounded set of per-host values. Finding one that is
// there takes no lock.
package hosttable

import (
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/hostname"
)

// Value is what the table needs to know of its values.
type Value interface {
	// Pinned values are never evicted, and do not count against the capacity.
	Pinned() bool
	// Busy values are not evicted for now.
	Busy() bool
}

// Table maps hosts to values, evicting long-unused ones by the clock algorithm.
// It passes its capacity only by values that are in use.
type Table[V Value] struct {
	capacity int
	create   func(hostname.Addr) V
	index    sync.Map // hostname.Addr to *Entry[V]

	mu     sync.Mutex
	pinned []*Entry[V]
	ring   []*Entry[V]
	hand   int
}

// Entry is one host's place in the table.
type Entry[V Value] struct {
	Value V
	addr  hostname.Addr
	users atomic.Int32 // negative once evicted
	used  atomic.Bool  // since the hand last passed
}

// New returns an empty table. It calls create with its lock held.
func New[V Value](capacity int, create func(hostname.Addr) V) *Table[V] {
	return &Table[V]{capacity: capacity, create: create}
}

// Acquire returns the entry for addr, which stays in the table until released.
func (t *Table[V]) Acquire(addr hostname.Addr) *Entry[V] {
	if e := t.find(addr); e != nil {
		return e
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.find(addr); e != nil {
		return e
	}
	return t.insert(hostname.Addr{Name: strings.Clone(addr.Name), Port: addr.Port}) // let go of the URL around it
}

// Release undoes one Acquire.
func (e *Entry[V]) Release() { e.users.Add(-1) }

// Users returns the number of Acquires not yet released.
func (e *Entry[V]) Users() int { return max(int(e.users.Load()), 0) }

// Pinned returns the pinned entries.
func (t *Table[V]) Pinned() []*Entry[V] {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clip(t.pinned) // only ever appended to, so safe to share
}

// All returns every entry.
func (t *Table[V]) All() []*Entry[V] {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Concat(t.pinned, t.ring)
}

func (t *Table[V]) find(addr hostname.Addr) *Entry[V] {
	found, _ := t.index.Load(addr)
	e, ok := found.(*Entry[V])
	if !ok || e.users.Add(1) < 0 {
		return nil
	}
	if !e.used.Load() {
		e.used.Store(true)
	}
	return e
}

func (t *Table[V]) insert(addr hostname.Addr) *Entry[V] {
	e := &Entry[V]{Value: t.create(addr), addr: addr}
	e.users.Store(1)
	if e.Value.Pinned() {
		t.pinned = append(t.pinned, e)
	} else {
		t.makeRoom()
		t.ring = append(t.ring, e)
	}
	t.index.Store(addr, e)
	return e
}

// makeRoom moves the hand a bounded way, since new hosts wait for the lock meanwhile.
// It first looks for a host that has not been used lately, and then for any that is idle.
func (t *Table[V]) makeRoom() {
	const reach = 64
	for step := 0; len(t.ring) >= t.capacity && step < 2*reach; step++ {
		t.hand %= len(t.ring)
		if e := t.ring[t.hand]; (!e.used.Swap(false) || step >= reach) && e.retire() {
			t.index.Delete(e.addr)
			last := len(t.ring) - 1
			t.ring[t.hand], t.ring[last] = t.ring[last], nil
			t.ring = t.ring[:last]
		}
		t.hand++
	}
}

// retire shuts out new users before it asks Busy, so that the answer stays true.
func (e *Entry[V]) retire() bool {
	if !e.users.CompareAndSwap(0, math.MinInt32) {
		return false
	}
	if e.Value.Busy() {
		e.users.Store(0) // those shut out meanwhile are waiting for the lock
		return false
	}
	return true
}
