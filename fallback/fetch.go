package fallback

import (
	"cmp"
	"hash/maphash"
	"net/http"
	"slices"
	"sort"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/identity"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// fetch is one read of a URL, from before its request is sent until its answer is stored
// or given up. Whoever begins a fetch must end it. Its fields change under the store's lock.
type fetch struct {
	store    *store
	path     string
	maxStale time.Duration // of the call's policy
	origin
	stopped transport.Reason // why its answer cannot be stored any more

	// The store owns the room for the body that is being recorded, and so can take that
	// memory back from a reader that never finishes.
	recorded bool // there has been such a body
	room     []byte
	seat
}

// origin says what a fetch asked for, for whom, and when.
type origin struct {
	host  uint64 // a hash
	url   tag
	order uint64 // higher for a fetch that began later
	key   identity.Digest
	keyed bool // until it has a key, a fetch may be any caller's
}

// begin starts a fetch of p with that query. It reports whether anything is stored
// at p, for any query or caller.
func (s *store) begin(p place, query string, maxStale time.Duration) (f *fetch, hasEntries bool) {
	at := p.tagAt()
	f = &fetch{store: s, path: p.path, maxStale: maxStale, origin: origin{host: p.host, url: 31*at + tag(maphash.String(seed, query))}}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.begun++
	f.order = s.begun
	fetches := s.fetchesOf(&f.origin)
	*fetches = append(*fetches, f)
	return f, s.tagged[at] != nil
}

// setKey says whose request f is.
func (f *fetch) setKey(key identity.Digest) {
	defer f.lock().mu.Unlock()
	f.key, f.keyed = key, true
}

// lookup returns the answer for f's key, expired or not, or nil. It then counts as asked for again.
func (f *fetch) lookup() *answer {
	s := f.lock()
	defer s.mu.Unlock()
	e := s.entries[f.key]
	if e == nil {
		return nil
	}
	e.moveTo(&s.askedAgain, e, e.size)
	return e.answer
}

// MayAnswer reports whether the stored answer would go to req if its host were down.
func (f *fetch) MayAnswer(req *http.Request) bool {
	return f.covers(req, &stack.Result{HostDown: true})
}

// covers reports whether an answer is stored for f's key that may stand in for failed, the result of req.
func (f *fetch) covers(req *http.Request, failed *stack.Result) bool {
	stored := f.lookup()
	return stored != nil && stack.IsGet(req) && stored.covers(new(identity.Of(req)), failed, f.maxStale)
}

// hold makes room the place of f's recording, and counts overhead more bytes for it. It says why if it cannot.
func (f *fetch) hold(room []byte, overhead int) transport.Reason {
	s := f.lock()
	defer s.mu.Unlock()
	if f.recorded = true; f.stopped == "" {
		f.room = room
		f.moveTo(&s.recordings, f, cap(room)+overhead)
		s.evict()
	}
	return f.stopped
}

// held returns the room for the recording, which then counts as used, or says why there is none any more.
func (f *fetch) held() ([]byte, transport.Reason) {
	defer f.lock().mu.Unlock()
	if f.stopped == "" {
		f.queue.MoveToBack(f.element)
	}
	return f.room, f.stopped
}

// commit stores a, with the first length bytes of the room as its body, or says why it cannot.
func (f *fetch) commit(a *answer, length int) transport.Reason {
	s := f.lock()
	defer s.mu.Unlock()
	e := s.entries[f.key]
	switch {
	case f.stopped != "":
		return f.stopped
	case e == nil:
		defer s.removeExpired(a.received)
		e = s.add(f)
	case e.order > f.order:
		return transport.ReasonSuperseded
	}
	a.body = f.room[:length]
	e.answer, e.origin = a, f.origin
	e.moveTo(cmp.Or(e.queue, &s.askedOnce), e, f.size)
	f.stop("")
	return ""
}

// end ends f. Outdates says that its answer has shown the stored one to be out of date, and
// with it those of earlier fetches. A recording that has failed spares what a later fetch has stored.
func (f *fetch) end(outdates bool) {
	s := f.lock()
	defer s.mu.Unlock()
	f.stop("")
	if !outdates {
		return
	}
	s.overtake(&f.origin)
	if e := s.entries[f.key]; e != nil && (!f.recorded || e.order < f.order) {
		s.remove(e)
	}
	if !f.keyed { // the path had no entries when f began, and may have some now
		s.removeAll(f.url)
	}
}

func (f *fetch) lock() *store {
	f.store.mu.Lock()
	return f.store
}

// The methods below need the store's lock.

// stop makes the store forget f, and frees its recording.
func (f *fetch) stop(why transport.Reason) {
	const worthKeeping = 64 // the most room that an empty list keeps
	f.stopped, f.room = why, nil
	f.leave()
	fetches := f.store.fetchesOf(&f.origin)
	if i := slices.Index(*fetches, f); i >= 0 {
		*fetches = slices.Delete(*fetches, i, i+1)
	}
	if len(*fetches) == 0 && cap(*fetches) > worthKeeping {
		*fetches = nil
	}
}

// overtake stops the fetches that began before newer, of the same URL, unless
// they are known to be another caller's.
func (s *store) overtake(newer *origin) {
	fetches := *s.fetchesOf(newer)
	earlier := sort.Search(len(fetches), func(i int) bool { return fetches[i].order >= newer.order })
	for _, f := range slices.Backward(fetches[:earlier]) { // backward, since stop removes f
		if otherCaller := f.keyed && newer.keyed && f.key != newer.key; f.url == newer.url && !otherCaller {
			f.stop(transport.ReasonSuperseded)
		}
	}
}

func (s *store) fetchesOn(host uint64) [][]*fetch { return s.fetches[host%uint64(len(s.fetches))][:] }

func (s *store) fetchesOf(o *origin) *[]*fetch {
	return &s.fetchesOn(o.host)[o.url%tag(len(s.fetches[0]))]
}
