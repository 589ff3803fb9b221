package cache

import (
	"container/list"
	"encoding/binary"
	"sync"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/mono"
)

// What the bookkeeping for an entry and for a header line costs, rounded up.
const (
	entryOverhead = 512
	fieldOverhead = 48
)

type shard struct {
	store  *Store
	oldest atomic.Int64 // when the first of order was received; mono.Never if there is none

	mu     sync.Mutex
	byKey  map[Digest]*node
	byPath map[PathID][]*node
	order  list.List // of *node, stored longest ago first
	// removed holds the version of the latest removal, by a hash of the path or
	// key. A clash only keeps an answer that was then in flight from being stored.
	removed [128]Version
}

type node struct {
	Entry
	key       Key
	size      int64
	pathIndex int
	place     *list.Element
}

func (s *shard) init(store *Store) {
	s.store, s.byKey, s.byPath = store, map[Digest]*node{}, map[PathID][]*node{}
	s.noteOldest()
}

func (s *shard) get(key Key) (Entry, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := s.byKey[key.Request]; n != nil {
		return n.Entry, true
	}
	return Entry{}, false
}

func (s *shard) put(key Key, e *Entry, since Version) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.byKey[key.Request]
	if n != nil && n.Requested > e.Requested {
		return false
	}
	if *s.pathRemoved(key.Path) > since || *s.keyRemoved(key) > since {
		if n != nil {
			s.drop(n) // older still than what the caller has now seen
		}
		return false
	}
	if n == nil {
		s.dropExpired(e.Received)
		n = s.add(key)
	}
	n.Entry = *e
	if size := e.size(); size != n.size {
		s.store.bytes.Add(size - n.size)
		n.size = size
	}
	s.order.MoveToBack(n.place)
	s.noteOldest()
	return true
}

func (s *shard) remove(key Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*s.keyRemoved(key) = Version(s.store.version.Add(1))
	if n := s.byKey[key.Request]; n != nil {
		s.drop(n)
	}
}

func (s *shard) removePath(path PathID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*s.pathRemoved(path) = Version(s.store.version.Add(1))
	for len(s.byPath[path]) > 0 {
		s.drop(s.byPath[path][0])
	}
}

func (s *shard) evict() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := s.first(); n != nil {
		s.drop(n)
	}
}

// dropExpired drops up to two entries, so that a busy store sheds them faster than it gains.
func (s *shard) dropExpired(now mono.Time) {
	for range 2 {
		if n := s.first(); n != nil && n.Expires <= now {
			s.drop(n)
		}
	}
}

func (s *shard) add(key Key) *node {
	siblings := s.byPath[key.Path]
	n := &node{key: key, pathIndex: len(siblings)}
	n.place = s.order.PushBack(n)
	s.byKey[key.Request], s.byPath[key.Path] = n, append(siblings, n)
	s.store.entries.Add(1)
	return n
}

func (s *shard) drop(n *node) {
	siblings := s.byPath[n.key.Path]
	if last := len(siblings) - 1; last == 0 {
		delete(s.byPath, n.key.Path)
	} else {
		siblings[last].pathIndex = n.pathIndex
		siblings[n.pathIndex], siblings[last] = siblings[last], nil
		s.byPath[n.key.Path] = siblings[:last]
	}
	delete(s.byKey, n.key.Request)
	s.order.Remove(n.place)
	s.store.bytes.Add(-n.size)
	s.store.entries.Add(-1)
	s.noteOldest()
}

func (s *shard) first() *node {
	if front := s.order.Front(); front != nil {
		return front.Value.(*node)
	}
	return nil
}

func (s *shard) noteOldest() {
	oldest := mono.Never
	if n := s.first(); n != nil {
		oldest = n.Received
	}
	s.oldest.Store(int64(oldest))
}

func (s *shard) pathRemoved(path PathID) *Version {
	return &s.removed[path/shardCount%PathID(len(s.removed))]
}

func (s *shard) keyRemoved(key Key) *Version {
	return s.pathRemoved(PathID(binary.LittleEndian.Uint64(key.Request[:])))
}

func (e *Entry) size() int64 {
	size := entryOverhead + cap(e.Body)
	for _, f := range e.Header {
		size += fieldOverhead + len(f.Name) + len(f.Value)
	}
	return int64(size)
}
