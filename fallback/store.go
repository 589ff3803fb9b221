package fallback

import (
	"container/list"
	"hash/maphash"
	"slices"
	"strings"
	"sync"

	"github.com/resilienthttp/resilienthttp/internal/identity"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/transport"
)

const (
	// maxBody is the longest body that is stored.
	maxBody = 1 << 20
	// maxBytes is the most that a store holds, the bodies being recorded included.
	maxBytes = 64 << 20
	// maxRecording keeps any number of open bodies from emptying the store.
	maxRecording = maxBytes / 2
	// maxAskedAgain leaves new entries room to stay until they are asked for again.
	maxAskedAgain = maxBytes * 3 / 4
)

// store holds the answers that may be served stale, and is the package's [stack.Cache]. The zero
// value is empty. It is safe for concurrent use, and no request is hashed or body copied under its lock.
//
// It knows of each read, as a [fetch], from before the request is sent. So a write or a
// newer answer can overtake exactly those reads that it outdates, and nothing has to be
// remembered once they have ended.
type store struct {
	mu      sync.Mutex
	entries map[identity.Digest]*entry
	tagged  map[tag]*list.List // of *entry

	askedOnce, askedAgain queue // of *entry
	recordings            queue // of *fetch

	begun   uint64           // how many fetches have begun
	fetches [16][64][]*fetch // those in flight, by hashes of the host and the URL, oldest first
}

// entry is a stored answer with its bookkeeping.
type entry struct {
	*answer
	origin // of the fetch that stored it
	seat
	tags []tagging
}

type tagging struct {
	tag     tag
	entries *list.List // the store's list for that tag
	element *list.Element
}

// queue is what takes up room, least recently used first.
type queue struct {
	list.List
	bytes int
}

// seat is the place of an entry or a recording in a queue. The zero seat is in none.
type seat struct {
	queue   *queue
	element *list.Element
	size    int
}

// moveTo puts the seat's owner last in q, with that size.
func (s *seat) moveTo(q *queue, owner any, size int) {
	if s.queue != q {
		s.leave()
		s.queue, s.element = q, q.PushBack(owner)
	}
	q.MoveToBack(s.element)
	q.bytes += size - s.size
	s.size = size
}

func (s *seat) leave() {
	if s.queue != nil {
		s.queue.Remove(s.element)
		s.queue.bytes -= s.size
		*s = seat{}
	}
}

// place is a path on a host.
type place struct {
	host uint64 // a hash
	path string // with no trailing slash, so "" is the root
}

// maxPath is how many bytes of a path are told apart. Longer paths that begin
// alike lose their entries together, which bounds the work for any one path.
const maxPath = 512

// at returns the place of another path on the same host.
func (p place) at(path string) place {
	return place{p.host, strings.TrimRight(path[:min(len(path), maxPath)], "/")}
}

func (p place) parent() place { return p.at(p.path[:strings.LastIndexByte(p.path, '/')+1]) }

// tag names entries that are dropped together: those of a URL, those at a place, or those under
// it. An entry for /users/7?full has the tag of that URL, and is at /users/7, under /users and under the root.
type tag uint64

// seed is read and never written.
var seed = maphash.MakeSeed()

func (p place) tagAt() tag    { return tag(31*p.host + maphash.String(seed, p.path)) }
func (p place) tagUnder() tag { return ^p.tagAt() }

// Size returns what s holds. The bytes include recordings and bookkeeping.
func (s *store) Size() (bytes, entries int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bytes(), len(s.entries)
}

// outdate drops the entries at p and at the paths above it, and if below is set
// those under it too. It overtakes the fetches of those paths.
func (s *store) outdate(p place, below bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, fetches := range s.fetchesOn(p.host) {
		for _, f := range slices.Backward(fetches) { // backward, since stop removes f
			if f.host == p.host && (within(p.path, f.path) || below && within(f.path, p.path)) {
				f.stop(transport.ReasonSuperseded)
			}
		}
	}
	if below {
		s.removeAll(p.tagUnder())
	}
	s.removeAll(p.tagAt())
	for p.path != "" {
		p = p.parent()
		s.removeAll(p.tagAt())
	}
}

// within reports whether path is parent or lies under it.
func within(path, parent string) bool {
	rest, ok := strings.CutPrefix(path, parent)
	return ok && (rest == "" || rest[0] == '/')
}

// The methods below need s.mu.

func (s *store) bytes() int { return s.recordings.bytes + s.askedOnce.bytes + s.askedAgain.bytes }

// add returns a new, empty entry for what f has asked for.
func (s *store) add(f *fetch) *entry {
	if s.entries == nil {
		s.entries, s.tagged = map[identity.Digest]*entry{}, map[tag]*list.List{}
	}
	e, p := &entry{tags: make([]tagging, 0, f.tagCount())}, place{f.host, f.path}
	s.entries[f.key] = e
	s.tag(e, f.url)
	s.tag(e, p.tagAt())
	for p.path != "" {
		p = p.parent()
		s.tag(e, p.tagUnder())
	}
	return e
}

// tagCount returns how many tags the entry for f has.
func (f *fetch) tagCount() int { return 2 + strings.Count(f.path, "/") }

func (s *store) tag(e *entry, t tag) {
	entries := s.tagged[t]
	if entries == nil {
		entries = list.New()
		s.tagged[t] = entries
	}
	e.tags = append(e.tags, tagging{t, entries, entries.PushBack(e)})
}

// remove drops e. With e gone, nothing would show that an earlier fetch of it is
// out of date, so those are overtaken.
func (s *store) remove(e *entry) {
	s.overtake(&e.origin)
	delete(s.entries, e.key)
	e.leave()
	for _, t := range e.tags {
		if t.entries.Remove(t.element); t.entries.Len() == 0 {
			delete(s.tagged, t.tag)
		}
	}
}

func (s *store) removeAll(t tag) {
	for s.tagged[t] != nil {
		s.remove(s.tagged[t].Front().Value.(*entry))
	}
}

// removeExpired drops up to two entries of each queue, so that a busy store sheds them faster than it gains.
func (s *store) removeExpired(now mono.Time) {
	for _, q := range [...]*queue{&s.askedOnce, &s.askedOnce, &s.askedAgain, &s.askedAgain} {
		if first := q.Front(); first != nil && first.Value.(*entry).expires <= now {
			s.remove(first.Value.(*entry))
		}
	}
}

// evict brings s back within its limits. Recordings make way for each other, which
// is also how the room of a body that is never closed comes back.
func (s *store) evict() {
	for s.recordings.bytes > maxRecording {
		s.recordings.Front().Value.(*fetch).stop(transport.ReasonNoRoom)
	}
	for s.bytes() > maxBytes {
		from := &s.askedOnce
		if from.Len() == 0 || s.askedAgain.bytes > maxAskedAgain {
			from = &s.askedAgain
		}
		s.remove(from.Front().Value.(*entry))
	}
}
