package cache

import (
	"bytes"

	"github.com/resilienthttp/resilienthttp/internal/mono"
)

// recording is an answer whose body is being read. The store owns its memory, and
// so can take that back from a body that nobody finishes.
type recording struct {
	entry Entry
	// shared is the body stored before, for as long as entry.Body is a prefix of it.
	// An answer that has not changed is so recorded without a copy.
	shared []byte
	length int   // of the whole body, or 0 if unknown
	size   int64 // the room that is reserved
	tier   tier
	queue  link[Fetch]
}

func (f *Fetch) times() (used, expires mono.Time) { return f.entry.Received, 0 }

// Record starts to record e, after Lookup. The length of its body is 0 or less if
// unknown. If e has a Body, that is the one which is expected to come again. An
// answer to a request that is unlikely to be repeated is the first to be evicted.
func (f *Fetch) Record(e *Entry, length int, unlikely bool) error {
	size := int64(entryOverhead+tagOverhead*f.place.tagCount()+len(f.place.path)) + bodySize(cap(e.Body))
	for _, field := range e.Header {
		size += int64(fieldOverhead + len(field.Name) + len(field.Value))
	}
	return f.withRoom(size, e.Received, func() {
		f.entry, f.shared, f.length = *e, e.Body, length
		f.entry.Body = e.Body[:0]
		if !unlikely {
			f.tier = max(f.tier, askedOnce)
		}
		f.place.shard.recordings.push(&f.queue, f, (*Fetch).times)
	})
}

// withRoom adds size to the room that f has, and then calls use under the lock.
func (f *Fetch) withRoom(size int64, now mono.Time, use func()) error {
	store := f.place.shard.store
	if !store.reserve(size, now) {
		return ErrNoRoom
	}
	defer f.lock().mu.Unlock()
	if f.stopped != nil {
		store.release(size)
		return f.stopped
	}
	f.size += size
	use()
	return nil
}

// Append adds p to the body.
func (f *Fetch) Append(p []byte) error {
	capacity, err := f.appendInPlace(p)
	if capacity == 0 {
		return err
	}
	return f.withRoom(bodySize(capacity), mono.Now(), func() {
		old := f.entry.Body
		f.entry.Body, f.shared = append(append(make([]byte, 0, capacity), old...), p...), nil
		f.size -= bodySize(cap(old))
		f.place.shard.store.release(bodySize(cap(old)))
	})
}

// appendInPlace adds p if that needs no more memory, and otherwise returns the capacity that it needs.
func (f *Fetch) appendInPlace(p []byte) (capacity int, err error) {
	defer f.lock().mu.Unlock()
	body := f.entry.Body
	switch total := len(body) + len(p); {
	case f.stopped != nil:
		return 0, f.stopped
	case total > MaxEntryBytes:
		return 0, ErrTooLarge
	case f.shared != nil && bytes.HasPrefix(f.shared[len(body):], p):
		f.entry.Body = f.shared[:total]
	case f.shared == nil && total <= cap(body):
		f.entry.Body = append(f.entry.Body, p...)
	default:
		return min(max(total, f.length, 2*len(body)), MaxEntryBytes), nil
	}
	return 0, nil
}

// Recorded returns the body so far, which must not be changed, and whether all of
// that is as expected by Record.
func (f *Fetch) Recorded() (body []byte, expected bool) {
	defer f.lock().mu.Unlock()
	return f.entry.Body, f.shared != nil
}

// Commit ends f and stores its recording. If it cannot, it does as GiveUp.
func (f *Fetch) Commit() error {
	s := f.lock()
	defer f.endAndUnlock(s)
	n := s.byKey[f.key]
	if n == nil {
		s.removeExpired(f.entry.Received)
	} else if n.order > f.order {
		return ErrOvertaken
	}
	if f.stopped != nil {
		f.outdate(f.order)
		return f.stopped
	}
	if n == nil {
		n = s.add(f)
	}
	s.overtake(f.url, f.order, func(other *Fetch) bool { return other.keyed && other.key == f.key })

	// The room of the recording becomes that of the entry.
	s.store.bytes.Add(-n.size)
	s.store.recording.Add(-f.size)
	n.Entry, n.order = f.entry, f.order
	s.update(n, f.size, max(n.tier, f.tier), n.Received)
	f.size = 0
	return nil
}
