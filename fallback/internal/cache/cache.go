// Package cache stores the answers that the fallback serves stale.
//
// Each read of a URL is a [Fetch], which the [Store] knows of from before its
// request is sent. So a write or a newer answer can overtake exactly those reads
// that it outdates, and nothing has to be remembered once they have ended.
package cache

import (
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/identity"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/transport"
)

const (
	// MaxEntryBytes is the longest body that an Entry may have.
	MaxEntryBytes = 1 << 20
	// maxBytes is the most that a Store holds, the bodies being recorded included.
	maxBytes = 64 << 20
	// maxRecording keeps any number of open bodies from emptying the store.
	maxRecording = maxBytes / 2
	// maxReused leaves new entries room to stay until they are asked for again.
	maxReused = maxBytes * 3 / 4
)

// Field is one line of a header.
type Field struct{ Name, Value string }

// Entry is a stored 200. Its header and body are shared, and must not be changed.
type Entry struct {
	Header []Field
	Body   *[]byte
	// Vary covers the request headers that Vary names, and Conditions those that
	// made the request conditional.
	Vary, Conditions identity.Digest
	// Received is when its headers came. It is not served from Expires on.
	Received, Expires mono.Time
	// Took is how long its headers took to come.
	Took         time.Duration
	Uncompressed bool
}

// tier is how likely an entry is to be asked for. The lowest is evicted first.
type tier uint8

const (
	oneOff tier = iota // its request is unlikely ever to be repeated
	askedOnce
	askedAgain
	tiers
)

// Store holds entries and recordings. The zero value is empty, and it is safe for
// concurrent use. No request is hashed and no body is copied under its lock.
type Store struct {
	mu    sync.Mutex // held by the caller of each unexported method
	nodes map[identity.Digest]*node
	dirs  map[uint64]*dir // by Place.hash

	queues     [tiers]list[node] // least recently asked for first
	stored     [tiers]int        // the bytes in each queue
	recordings list[Fetch]       // oldest first
	recording  int               // the bytes in those

	begun   uint64              // how many fetches have begun
	fetches [16][64]list[Fetch] // by hashes of the host and the URL, oldest first
}

// node is an entry with its bookkeeping.
type node struct {
	Entry
	origin         // of the fetch that stored it
	size           int
	tier           tier
	dir            *dir
	inQueue, inDir link[node]
}

// Size returns what s holds. The bytes include recordings and bookkeeping.
func (s *Store) Size() (bytes, entries int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bytes(), len(s.nodes)
}

func (s *Store) bytes() int {
	return s.recording + s.stored[oneOff] + s.stored[askedOnce] + s.stored[askedAgain]
}

// add returns a new, empty node.
func (s *Store) add(key identity.Digest, at Place) *node {
	if s.nodes == nil {
		s.nodes, s.dirs = map[identity.Digest]*node{}, map[uint64]*dir{}
	}
	n := &node{dir: s.dirAt(at)}
	n.dir.nodes.push(&n.inDir, n)
	s.nodes[key] = n
	return n
}

// requeue gives n its size, and puts it last in the queue of a tier.
func (s *Store) requeue(n *node, size int, to tier) {
	s.queues[n.tier].remove(&n.inQueue)
	s.stored[n.tier] -= n.size
	n.size, n.tier = size, to
	s.queues[to].push(&n.inQueue, n)
	s.stored[to] += size
}

// remove drops n. With n gone, nothing would show that an earlier fetch of it is
// out of date, so those are overtaken.
func (s *Store) remove(n *node) {
	s.overtake(&n.origin)
	delete(s.nodes, n.key)
	s.queues[n.tier].remove(&n.inQueue)
	s.stored[n.tier] -= n.size
	n.dir.nodes.remove(&n.inDir)
	s.prune(n.dir)
}

// removeExpired drops up to two entries of each tier, so that a busy store sheds them faster than it gains.
func (s *Store) removeExpired(now mono.Time) {
	for i := range 2 * tiers {
		if n := s.queues[i/2].front(); n != nil && n.Expires <= now {
			s.remove(n)
		}
	}
}

// evict brings s back within its limits. Recordings make way for each other oldest
// first, which is also how the room of a body that is never closed comes back.
func (s *Store) evict() {
	for s.recording > maxRecording {
		s.recordings.front().stop(transport.ReasonNoRoom)
	}
	for s.bytes() > maxBytes {
		from := askedAgain
		if s.stored[oneOff] > 0 {
			from = oneOff
		} else if s.stored[askedOnce] > 0 && s.stored[askedAgain] <= maxReused {
			from = askedOnce
		}
		s.remove(s.queues[from].front())
	}
}
