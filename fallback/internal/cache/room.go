package cache

import (
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/mono"
)

const (
	// maxRecording keeps any number of open bodies from emptying the store.
	maxRecording = MaxBytes / 2
	// maxReused leaves new entries room to stay until they are asked for again.
	maxReused = MaxBytes * 3 / 4
)

// What the bookkeeping for an entry, a tag and a header line costs, rounded up.
const (
	entryOverhead = 512
	tagOverhead   = 96
	fieldOverhead = 48
)

// bodySize returns the memory behind a slice of that capacity, which the allocator rounds up.
func bodySize(capacity int) int64 { return int64(capacity + min(capacity/4, 8<<10)) }

// tier is how likely an entry is to be asked for. The lowest is evicted first.
type tier uint8

const (
	oneOff tier = iota // its request is unlikely ever to be repeated
	askedOnce
	askedAgain
	tiers
)

// reserve takes room for n more bytes of a recording, and evicts to make it. No
// lock may be held.
//
// Recordings make way for each other oldest first. That is also how the room of a
// body that is never finished or closed comes back.
func (s *Store) reserve(n int64, now mono.Time) bool {
	if n > maxRecording {
		return false
	}
	for !addWithin(&s.recording, n, maxRecording) {
		if !s.evictRecording() {
			return false
		}
	}
	for !addWithin(&s.bytes, n, MaxBytes) {
		if !s.evictEntry(now) {
			s.recording.Add(-n)
			return false
		}
	}
	return true
}

// release gives back room that reserve took.
func (s *Store) release(n int64) {
	if n != 0 {
		s.bytes.Add(-n)
		s.recording.Add(-n)
	}
}

func addWithin(total *atomic.Int64, n, limit int64) bool {
	for have := total.Load(); have+n <= limit; have = total.Load() {
		if total.CompareAndSwap(have, have+n) {
			return true
		}
	}
	return false
}

// evictRecording stops the oldest recording, and reports false if there is none.
func (s *Store) evictRecording() bool {
	sh := s.oldest(func(sh *shard) int64 { return sh.recordings.used.Load() })
	if sh == nil {
		return false
	}
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if f := sh.recordings.front(); f != nil {
		f.stop(ErrNoRoom)
	}
	return true
}

// evictEntry drops the entry that is least worth its room, and reports false if there is none.
func (s *Store) evictEntry(now mono.Time) bool {
	order := [...]tier{oneOff, askedOnce, askedAgain}
	expiring := s.oldest(func(sh *shard) int64 { return sh.queues[askedAgain].expires.Load() })
	if expiring != nil && mono.Time(expiring.queues[askedAgain].expires.Load()) <= now {
		return expiring.evict(askedAgain)
	}
	if s.reused.Load() > maxReused {
		order = [...]tier{oneOff, askedAgain, askedOnce}
	}
	for _, t := range order {
		if sh := s.oldest(func(sh *shard) int64 { return sh.queues[t].used.Load() }); sh != nil {
			return sh.evict(t)
		}
	}
	return false
}

// evict locks s and drops the first entry of a tier. It always reports true: if
// that entry has just gone, its room is free all the same.
func (s *shard) evict(t tier) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := s.queues[t].front(); n != nil {
		s.remove(n)
	}
	return true
}

// oldest returns the shard with the earliest time, or nil if all have 0.
func (s *Store) oldest(timeOf func(*shard) int64) (oldest *shard) {
	var earliest int64
	for i := range s.shards {
		if t := timeOf(&s.shards[i]); t != 0 && (oldest == nil || t < earliest) {
			oldest, earliest = &s.shards[i], t
		}
	}
	return oldest
}

// queue is a list in the order of eviction. It publishes the times of its first
// item, or 0 if it is empty, so that shards can be compared without their locks.
type queue[T any] struct {
	items         list[T]
	used, expires atomic.Int64
}

type timesOf[T any] = func(*T) (used, expires mono.Time)

func (q *queue[T]) front() *T {
	if q.items.first == nil {
		return nil
	}
	return q.items.first.item
}

func (q *queue[T]) push(k *link[T], item *T, times timesOf[T]) {
	if q.items.push(k, item); q.items.first == k {
		q.publish(times)
	}
}

func (q *queue[T]) remove(k *link[T], times timesOf[T]) {
	wasFirst := q.items.first == k
	if q.items.remove(k); wasFirst {
		q.publish(times)
	}
}

func (q *queue[T]) publish(times timesOf[T]) {
	var used, expires mono.Time
	if item := q.front(); item != nil {
		used, expires = times(item)
	}
	q.used.Store(int64(used))
	q.expires.Store(int64(expires))
}
