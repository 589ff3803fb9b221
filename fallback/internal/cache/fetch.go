package cache

import (
	"errors"
	"hash/maphash"
	"sync"

	"github.com/resilienthttp/resilienthttp/internal/mono"
)

// Why an answer cannot be stored.
var (
	ErrOvertaken = errors.New("cache: a write or a newer answer has overtaken the answer")
	ErrNoRoom    = errors.New("cache: no room to record the answer")
	ErrTooLarge  = errors.New("cache: the body is over MaxEntryBytes")
)

// Fetch is one read of a URL, from before its request is sent until its answer is
// stored or given up. It is for one goroutine at a time, which must end it with
// exactly one of End, Drop, GiveUp and Commit, and not touch it afterwards.
type Fetch struct {
	place Place
	url   uint64 // a hash of the host, path and query
	order uint64 // higher for one that began later

	// The rest is guarded by the shard's lock.
	key      Digest
	keyed    bool
	stopped  error // why its answer cannot be stored any more
	inFlight link[Fetch]
	recording
}

// spareFetches holds zeroed fetches, so that one whose answer is not stored allocates nothing.
var spareFetches = sync.Pool{New: func() any { return new(Fetch) }}

// Begin starts a fetch of p with that query. The key says whose request it is.
// It may be nil, and until Lookup gives one the fetch counts as any caller's.
func (p Place) Begin(query string, key *Digest) *Fetch {
	s, f := p.shard, spareFetches.Get().(*Fetch)
	f.place, f.url = p, uint64(p.tagAt(p.path))
	if query != "" {
		f.url = 31*f.url + maphash.String(s.store.seed, query)
	}
	if key != nil {
		f.key, f.keyed = *key, true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.begun++
	f.order = s.begun
	s.fetchesOf(f.url).push(&f.inFlight, f)
	return f
}

// Lookup gives f its key, and returns the entry that is stored for that, expired
// or not. The entry then counts as asked for again.
func (f *Fetch) Lookup(key Digest) (Entry, bool) {
	s := f.lock()
	defer s.mu.Unlock()
	f.key, f.keyed = key, true
	n := s.byKey[key]
	if n == nil {
		return Entry{}, false
	}
	if f.tier = askedAgain; n.tier != askedAgain {
		s.update(n, n.size, askedAgain, n.asked)
	}
	return n.Entry, true
}

// HasAnswer reports whether an entry that has not expired is stored for f's key.
func (f *Fetch) HasAnswer() bool {
	s := f.lock()
	defer s.mu.Unlock()
	n := s.byKey[f.key]
	return f.keyed && n != nil && n.Expires > mono.Now()
}

// End ends f, and leaves the stored entry as it is.
func (f *Fetch) End() { f.endAndUnlock(f.lock()) }

// Drop ends f after an answer that outdates the stored entry and cannot take its place.
func (f *Fetch) Drop() {
	s := f.lock()
	defer f.endAndUnlock(s)
	f.outdate(s.begun)
}

// GiveUp is Drop for a recording that has failed. It spares an entry that a later fetch has stored.
func (f *Fetch) GiveUp() {
	defer f.endAndUnlock(f.lock())
	f.outdate(f.order)
}

// outdate overtakes the earlier fetches of f's entry, and drops that entry unless
// its order is above latest.
func (f *Fetch) outdate(latest uint64) {
	s := f.place.shard
	s.overtake(f.url, f.order, func(other *Fetch) bool { return !f.keyed || !other.keyed || other.key == f.key })
	if n := s.byKey[f.key]; n != nil && n.order <= latest {
		s.remove(n)
	}
	if f.keyed || len(s.byKey) == 0 {
		return
	}
	// The caller saw no entries at this path, but one may have been stored since.
	group := s.byTag[f.place.tagAt(f.place.path)]
	for n := range group.all() {
		if n.url == f.url && n.order <= latest {
			s.remove(n)
		}
	}
}

func (f *Fetch) lock() *shard {
	f.place.shard.mu.Lock()
	return f.place.shard
}

func (f *Fetch) endAndUnlock(s *shard) {
	f.stop(nil)
	s.mu.Unlock()
	*f = Fetch{}
	spareFetches.Put(f)
}

// stop makes the store forget f, and frees its recording. The lock must be held.
func (f *Fetch) stop(why error) {
	s := f.place.shard
	f.stopped = why
	s.fetchesOf(f.url).remove(&f.inFlight)
	if f.queue.item != nil {
		s.recordings.remove(&f.queue, (*Fetch).times)
		s.store.release(f.size)
		f.recording = recording{}
	}
}
