package cache

import (
	"bytes"
	"strings"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/transport"
)

// What the bookkeeping for an entry, a path segment and a header line costs, rounded up.
const (
	entryOverhead = 512
	dirOverhead   = 128
	fieldOverhead = 48
)

// recording is an answer whose body is being read. The store owns its memory, and
// so can take that back from a body that nobody finishes.
type recording struct {
	// These belong to the reader.
	recorded    bool // Record has been called
	length, got int  // of the whole body, if that is known, and so far
	// shared says that the buffer is the body stored before, which has come again so
	// far. An answer that has not changed is so recorded without a copy.
	shared bool
	tier   tier

	// These are changed under the store's lock.
	entry   Entry
	buffer  atomic.Pointer[[]byte]
	size    int // the room that it has
	inQueue link[Fetch]
}

// Record starts to record e. The length of its body is 0 or less if unknown. If e has
// a Body, that is the one which is expected to come again. An answer that is unlikely
// to be asked for is the first to be evicted.
func (f *Fetch) Record(e *Entry, length int, unlikely bool) {
	f.recorded, f.length, f.shared = true, length, e.Body != nil
	if !unlikely {
		f.tier = askedOnce
	}
	size := entryOverhead + dirOverhead*(1+strings.Count(f.path, "/"))
	for _, field := range e.Header {
		size += fieldOverhead + len(field.Name) + len(field.Value)
	}
	s := f.lock()
	defer s.mu.Unlock()
	if f.stopped == "" {
		f.entry, f.entry.Body = *e, nil
		s.recordings.push(&f.inQueue, f)
		f.hold(e.Body, size)
	}
}

// hold makes buffer that of f, and takes room for it and for more bytes besides. The lock must be held.
func (f *Fetch) hold(buffer *[]byte, more int) {
	more += memoryOf(buffer) - memoryOf(f.buffer.Swap(buffer))
	f.size += more
	f.store.recording += more
	f.store.evict()
}

// memoryOf returns what is behind a buffer, which the allocator rounds up.
func memoryOf(buffer *[]byte) int {
	capacity := cap(contentOf(buffer))
	return capacity + min(capacity/4, 8<<10)
}

func contentOf(buffer *[]byte) []byte {
	if buffer == nil {
		return nil
	}
	return *buffer
}

// Append adds p to the body, or says why it cannot.
func (f *Fetch) Append(p []byte) transport.Reason {
	buffer, start := contentOf(f.buffer.Load()), f.got
	switch f.got += len(p); {
	case f.got > MaxEntryBytes:
		return transport.ReasonTooLarge
	case f.got > len(buffer), f.shared && !bytes.Equal(buffer[start:f.got], p):
		return f.grow(buffer, start, p)
	case !f.shared:
		copy(buffer[start:], p)
	}
	return ""
}

// grow moves the first start bytes of old, and then p, to a new buffer.
func (f *Fetch) grow(old []byte, start int, p []byte) transport.Reason {
	buffer := make([]byte, min(max(f.got, f.length, 2*start), MaxEntryBytes))
	copy(buffer[:start], old)
	copy(buffer[start:], p)
	f.shared = false
	defer f.lock().mu.Unlock()
	if f.stopped == "" {
		f.hold(&buffer, 0)
	}
	return f.stopped
}

// Recorded returns the body so far, which must not be changed, and whether all of
// that is as expected by Record. The body is empty if f has been stopped.
func (f *Fetch) Recorded() (body []byte, expected bool) {
	buffer := contentOf(f.buffer.Load())
	return buffer[:min(f.got, len(buffer))], f.shared
}

// Commit stores the recording, or says why it cannot.
func (f *Fetch) Commit() transport.Reason {
	s := f.lock()
	defer s.mu.Unlock()
	n := s.nodes[f.key]
	switch {
	case f.stopped != "":
		return f.stopped
	case n == nil:
		defer s.removeExpired(f.entry.Received)
		n = s.add(f.key, f.place())
	case n.order > f.order:
		return transport.ReasonSuperseded
	}
	n.Entry, n.origin = f.entry, f.origin
	if n.Body = f.buffer.Load(); n.Body == nil || len(*n.Body) != f.got {
		n.Body = new(contentOf(n.Body)[:f.got])
	}
	s.requeue(n, f.size, max(n.tier, f.tier))
	f.stop("")
	return ""
}
