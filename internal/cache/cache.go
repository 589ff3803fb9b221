// Package cache stores the answers that the fallback serves stale.
package cache

import (
	"crypto/sha256"
	"hash/maphash"
	"strings"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
)

const (
	// MaxBytes is the most that a Store holds.
	MaxBytes = 64 << 20
	// MaxEntryBytes is the longest body that an Entry may have.
	MaxEntryBytes = 1 << 20

	shardCount = 32
)

// Digest stands for text that must be compared but not kept.
type Digest = [sha256.Size]byte

// Key says whose answer an entry is.
type Key struct {
	Path    PathID
	Request Digest
}

// PathID stands for a path on a host. Two paths that share one lose their entries together.
type PathID uint64

// Field is one line of a header.
type Field struct{ Name, Value string }

// Entry is a stored 200. Its slices are shared, and must not be changed.
type Entry struct {
	Header []Field
	Body   []byte
	// Vary covers the request headers that Vary names; it is nil without any.
	Vary *Digest
	// Requested and Received bracket the exchange. It is not served from Expires on.
	Requested, Received, Expires mono.Time
	// Age is how old it was when received, and Fresh its freshness lifetime.
	Age, Fresh   time.Duration
	Uncompressed bool
}

// Version marks a moment in a Store's history.
type Version uint64

// Store holds entries up to MaxBytes, and then evicts those stored longest ago.
// It is sharded by path, so that no lock is common to all hosts.
type Store struct {
	seed    maphash.Seed
	version atomic.Uint64
	bytes   atomic.Int64
	entries atomic.Int64
	shards  [shardCount]shard
}

// New returns an empty Store.
func New() *Store {
	s := &Store{seed: maphash.MakeSeed()}
	for i := range s.shards {
		s.shards[i].init(s)
	}
	return s
}

// Size returns what s holds, bookkeeping included.
func (s *Store) Size() (bytes, entries int) { return int(s.bytes.Load()), int(s.entries.Load()) }

// Version returns the present moment, for a later Put.
func (s *Store) Version() Version { return Version(s.version.Load()) }

// PathID returns the id of a path on host. Trailing slashes make no difference.
func (s *Store) PathID(host, path string) PathID {
	return PathID(31*maphash.String(s.seed, host) + maphash.String(s.seed, strings.TrimRight(path, "/")))
}

// Get returns the entry for key, expired or not.
func (s *Store) Get(key Key) (Entry, bool) { return s.shard(key.Path).get(key) }

// Put stores e, which was requested at the moment since. It reports false, and
// stores nothing, if a removal or a newer answer has overtaken it.
func (s *Store) Put(key Key, e *Entry, since Version) bool {
	stored := s.shard(key.Path).put(key, e, since)
	for s.bytes.Load() > MaxBytes {
		s.oldestShard().evict()
	}
	return stored
}

// Remove drops the entry for key, and any that is on its way.
func (s *Store) Remove(key Key) { s.shard(key.Path).remove(key) }

// RemovePath drops all entries for path and the paths above it, and any that
// are on their way.
func (s *Store) RemovePath(host, path string) {
	for {
		id := s.PathID(host, path)
		s.shard(id).removePath(id)
		slash := strings.LastIndexByte(path, '/')
		if slash < 0 {
			return
		}
		path = path[:slash]
	}
}

func (s *Store) shard(path PathID) *shard { return &s.shards[path%shardCount] }

func (s *Store) oldestShard() *shard {
	oldest := &s.shards[0]
	for i := range s.shards {
		if s.shards[i].oldest.Load() < oldest.oldest.Load() {
			oldest = &s.shards[i]
		}
	}
	return oldest
}
