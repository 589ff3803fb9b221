package cache

import (
	"hash/maphash"
	"sync"

	"github.com/resilienthttp/resilienthttp/internal/identity"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Fetch is one read of a URL, from before its request is sent until its answer is
// stored or given up. It is for one goroutine at a time, which must call End once,
// and not touch it afterwards.
type Fetch struct {
	store *Store
	path  string
	origin
	stopped  transport.Reason // why its answer cannot be stored any more
	inFlight link[Fetch]
	recording
}

// origin says what a fetch asked for, for whom, and when.
type origin struct {
	host, url uint64 // hashes
	order     uint64 // higher for a fetch that began later
	key       identity.Digest
	keyed     bool // until it has a key, a fetch may be any caller's
}

// spareFetches holds zeroed fetches, so that one whose answer is not stored allocates nothing.
var spareFetches = sync.Pool{New: func() any { return new(Fetch) }}

// Begin starts a fetch of p with that query. It reports whether anything is stored
// at p, for any query or caller.
func (s *Store) Begin(p Place, query string) (f *Fetch, hasEntries bool) {
	f, hash := spareFetches.Get().(*Fetch), p.hash()
	f.store, f.path, f.host, f.url = s, p.path, p.host, hash
	if query != "" {
		f.url = 31*hash + maphash.String(seed, query)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.begun++
	f.order = s.begun
	s.fetchesOf(&f.origin).push(&f.inFlight, f)
	d := s.dirs[hash]
	return f, d != nil && d.nodes.first != nil
}

// SetKey says whose request f is.
func (f *Fetch) SetKey(key identity.Digest) {
	defer f.lock().mu.Unlock()
	f.key, f.keyed = key, true
}

// Lookup returns the entry for f's key, expired or not. The entry then counts as asked for again.
func (f *Fetch) Lookup() (Entry, bool) {
	s := f.lock()
	defer s.mu.Unlock()
	n := s.nodes[f.key]
	if n == nil {
		return Entry{}, false
	}
	s.requeue(n, n.size, askedAgain)
	return n.Entry, true
}

// MayAnswer reports whether an entry that has not expired is stored for f's key.
func (f *Fetch) MayAnswer() bool {
	e, _ := f.Lookup()
	return e.Expires > mono.Now()
}

// End ends f. Outdates says that its answer has shown the stored entry to be out of date.
func (f *Fetch) End(outdates bool) {
	s := f.lock()
	f.stop("")
	if outdates {
		f.outdate()
	}
	s.mu.Unlock()
	*f = Fetch{}
	spareFetches.Put(f)
}

// outdate overtakes the earlier fetches of f's entry, and drops that entry. A
// recording that has failed spares an entry that a later fetch has stored.
func (f *Fetch) outdate() {
	s := f.store
	s.overtake(&f.origin)
	if n := s.nodes[f.key]; n != nil && (!f.recorded || n.order < f.order) {
		s.remove(n)
	}
	if f.keyed || len(s.dirs) == 0 {
		return
	}
	// The path had no entries when f began, but one may have been stored since.
	if d := s.dirs[f.place().hash()]; d != nil {
		for n := range d.nodes.all() {
			if n.url == f.url {
				s.remove(n)
			}
		}
	}
}

func (f *Fetch) place() Place { return Place{f.host, f.path} }

func (f *Fetch) lock() *Store {
	f.store.mu.Lock()
	return f.store
}

// stop makes the store forget f, and frees its recording. The lock must be held.
func (f *Fetch) stop(why transport.Reason) {
	s := f.store
	f.stopped = why
	s.fetchesOf(&f.origin).remove(&f.inFlight)
	if f.size > 0 {
		s.recordings.remove(&f.inQueue)
		s.recording -= f.size
		f.size, f.entry = 0, Entry{}
		f.buffer.Store(nil)
	}
}

// overtake stops the fetches that began before newer, of the same URL, unless
// they are known to be another caller's.
func (s *Store) overtake(newer *origin) {
	for f := range s.fetchesOf(newer).all() {
		if f.order >= newer.order {
			return
		}
		if f.url == newer.url && (!f.keyed || !newer.keyed || f.key == newer.key) {
			f.stop(transport.ReasonSuperseded)
		}
	}
}

func (s *Store) fetchesOn(host uint64) []list[Fetch] {
	return s.fetches[host%uint64(len(s.fetches))][:]
}

func (s *Store) fetchesOf(o *origin) *list[Fetch] {
	return &s.fetchesOn(o.host)[o.url%uint64(len(s.fetches[0]))]
}
