// Package cache stores the answers that the fallback serves stale.
//
// Each read of a URL is a [Fetch], which the [Store] knows of from before its
// request is sent. So a write or a newer answer can overtake exactly those reads
// that it outdates, and nothing has to be remembered once they have ended.
package cache

import (
	"crypto/sha256"
	"hash/maphash"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
)

const (
	// MaxBytes is the most that a Store holds, the bodies being recorded included.
	MaxBytes = 64 << 20
	// MaxEntryBytes is the longest body that an Entry may have.
	MaxEntryBytes = 1 << 20

	shardCount = 16
)

// Digest stands for text that must be compared but not kept.
type Digest = [sha256.Size]byte

// Field is one line of a header.
type Field struct{ Name, Value string }

// Entry is a stored 200. Its slices are shared, and must not be changed.
type Entry struct {
	Header []Field
	Body   []byte
	// Vary covers the request headers that Vary names, and Conditions those that
	// made the request conditional. Each is nil without any.
	Vary, Conditions *Digest
	// Received is when its headers came. It is not served from Expires on.
	Received, Expires mono.Time
	// Took is how long its headers took to come.
	Took         time.Duration
	Uncompressed bool
}

// Store holds entries and recordings up to MaxBytes. It is sharded by host, so
// that no lock is common to all hosts. It is safe for concurrent use.
type Store struct {
	seed maphash.Seed
	// bytes is all that is held. Of that, recording is for bodies that are still
	// being read, and reused for entries that have been asked for again.
	bytes, recording, reused atomic.Int64
	shards                   [shardCount]shard
}

// New returns an empty Store.
func New() *Store {
	s := &Store{seed: maphash.MakeSeed()}
	for i := range s.shards {
		s.shards[i].store = s
	}
	return s
}

// Size returns what s holds. The bytes include recordings and bookkeeping.
func (s *Store) Size() (bytes, entries int) {
	for i := range s.shards {
		entries += int(s.shards[i].entries.Load())
	}
	return int(s.bytes.Load()), entries
}
