// Package table has a map of bounded size, which forgets the keys that have been unused for longest.
package table

import (
	"container/list"
	"sync"
	"sync/atomic"
)

// reach is the most entries that one Add looks at in order to make room.
const reach = 64

// Table keeps the values of the Capacity keys that were used last. It grows beyond that only by values
// that are in use. Set its exported fields before the first call. It is then safe for concurrent use.
//
// The functions, any of which may be nil, are called with the table's lock held.
type Table[K comparable, V any] struct {
	Capacity int
	// Pinned says which values are never evicted, and do not count toward Capacity.
	Pinned func(V) bool
	// Busy says which values are not evicted for now, although nobody has acquired them.
	Busy func(V) bool
	// Evicted is told of each value that is dropped to make room.
	Evicted func(V)

	mu             sync.Mutex
	index          map[K]*Entry[K, V]
	recent, pinned list.List // of entries, the latest first
}

// Entry is one key's place in a [Table].
type Entry[K comparable, V any] struct {
	Value V
	key   K
	users atomic.Int32
	place *list.Element
}

// Release undoes one Acquire or Add.
func (e *Entry[K, V]) Release() { e.users.Add(-1) }

// Users returns how many times e has been acquired and not yet released.
func (e *Entry[K, V]) Users() int { return int(e.users.Load()) }

// Acquire returns the entry for key, which stays in the table until it is released, or nil if there is none.
func (t *Table[K, V]) Acquire(key K) *Entry[K, V] {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.acquire(key)
}

func (t *Table[K, V]) acquire(key K) *Entry[K, V] {
	e := t.index[key]
	if e != nil {
		e.users.Add(1)
		t.recent.MoveToFront(e.place) // it does nothing to a pinned entry
	}
	return e
}

// Add is Acquire, but gives a key that is not there the value from create, which runs with the lock held.
func (t *Table[K, V]) Add(key K, create func() V) *Entry[K, V] {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.acquire(key); e != nil {
		return e
	}
	if t.index == nil {
		t.index = map[K]*Entry[K, V]{}
	}
	e := &Entry[K, V]{Value: create(), key: key}
	e.users.Store(1)
	t.index[key] = e
	t.place(e)
	t.makeRoom()
	return e
}

func (t *Table[K, V]) place(e *Entry[K, V]) {
	if t.Pinned != nil && t.Pinned(e.Value) {
		e.place = t.pinned.PushFront(e)
	} else {
		e.place = t.recent.PushFront(e)
	}
}

func (t *Table[K, V]) makeRoom() {
	for step := 0; t.recent.Len() > t.Capacity && step < reach; step++ {
		e := t.recent.Back().Value.(*Entry[K, V])
		if e.Users() > 0 || t.Busy != nil && t.Busy(e.Value) {
			t.recent.MoveToFront(e.place)
			continue
		}
		t.recent.Remove(e.place)
		delete(t.index, e.key)
		if t.Evicted != nil {
			t.Evicted(e.Value)
		}
	}
}

// Repin asks again which values are pinned.
func (t *Table[K, V]) Repin() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range entries[K, V](&t.pinned, &t.recent) {
		t.pinned.Remove(e.place) // only the list that holds it does anything
		t.recent.Remove(e.place)
		t.place(e)
	}
}

// All returns every entry.
func (t *Table[K, V]) All() []*Entry[K, V] {
	t.mu.Lock()
	defer t.mu.Unlock()
	return entries[K, V](&t.pinned, &t.recent)
}

// AllPinned returns the pinned entries.
func (t *Table[K, V]) AllPinned() []*Entry[K, V] {
	t.mu.Lock()
	defer t.mu.Unlock()
	return entries[K, V](&t.pinned)
}

// entries returns those of each list, the oldest first.
func entries[K comparable, V any](lists ...*list.List) (all []*Entry[K, V]) {
	for _, l := range lists {
		for place := l.Back(); place != nil; place = place.Prev() {
			all = append(all, place.Value.(*Entry[K, V]))
		}
	}
	return all
}
