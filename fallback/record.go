package fallback

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// A JSON decoder stops at the closing bracket or quote. Close then looks this far,
// and for this long, for the end of the body.
const (
	jsonEnds  = `}]"`
	tailBytes = 64
	tailWait  = 25 * time.Millisecond
)

// What the bookkeeping for an entry, a tag and a header line costs, rounded up.
const (
	entryOverhead = 1024
	tagOverhead   = 160
	lineOverhead  = 96
)

// recorder is a response body that stores itself. It is more than a [stack.Hook],
// because its Close may read on, and so must keep out the caller's Reads.
type recorder struct {
	call     *stack.Origin
	resp     *http.Response
	rc       io.ReadCloser
	length   int // 0 or less if unknown
	answer   *answer
	overhead int

	mu    sync.Mutex // held through a Read
	fetch *fetch     // nil once the recording has ended
	got   int        // how many bytes have been recorded
	// While the body begins like the one stored before, that one is its room. So an answer that has not changed is not copied.
	unchanged bool
}

// record arranges for a, which resp has brought, to take the place of old once the caller
// has read it. Old may be nil. The body of resp then sees to the end of f.
func record(call *stack.Origin, f *fetch, resp *http.Response, a, old *answer) {
	r := &recorder{call: call, resp: resp, rc: resp.Body, length: int(resp.ContentLength), answer: a, fetch: f}
	r.overhead = entryOverhead + tagOverhead*f.tagCount()
	for _, line := range a.header {
		r.overhead += lineOverhead + len(line.Name) + len(line.Value)
	}
	var room []byte
	if old != nil && (r.length <= 0 || r.length == len(old.body)) && !old.contradicts(a.header) {
		room, r.unchanged = old.body, true
	}
	f.hold(room, r.overhead) // if it cannot, the first Read says why
	if resp.Body == http.NoBody {
		noteNotStored(call, r.add(nil, io.EOF))
	} else {
		resp.Body = r
	}
}

func (r *recorder) Read(p []byte) (int, error) {
	var notStored transport.Reason
	r.mu.Lock()
	defer func() {
		r.mu.Unlock()
		noteNotStored(r.call, notStored)
	}()
	n, err := r.rc.Read(p)
	if r.fetch != nil {
		notStored = r.add(p[:n], err)
	}
	return n, err
}

// add records the result of a Read. If that ends the recording, it stores the body or says why not.
func (r *recorder) add(p []byte, err error) transport.Reason {
	notStored := r.extend(p)
	switch sized := r.length > 0; {
	case notStored != "":
	case err == nil && (!sized || r.got < r.length):
		return ""
	case err != nil && err != io.EOF, sized && r.got != r.length: //nolint:errorlint // a Reader returns EOF itself
		notStored = transport.ReasonIncomplete
	case len(r.resp.Trailer) > 0:
		notStored = transport.ReasonStream
	default:
		notStored = r.fetch.commit(r.answer, r.got)
	}
	r.end(notStored != "" && notStored != transport.ReasonIncomplete) // half an answer is no reason to lose a whole one
	return notStored
}

// end lets go of the answer too, or a caller who keeps the response would keep that in memory.
func (r *recorder) end(outdates bool) {
	r.fetch.end(outdates)
	r.fetch, r.answer = nil, nil
}

// extend adds p to the recording, or says why it cannot.
func (r *recorder) extend(p []byte) transport.Reason {
	room, stopped := r.fetch.held()
	before := r.got
	r.got += len(p)
	switch {
	case stopped != "":
		return stopped
	case r.got > maxBody:
		return transport.ReasonTooLarge
	case r.unchanged && bytes.HasPrefix(room[before:], p):
		return ""
	case r.unchanged, r.got > len(room):
		room = slices.Grow(slices.Clip(room[:before]), max(r.length, r.got)-before)
		room, r.unchanged = room[:cap(room)], false
		stopped = r.fetch.hold(room, r.overhead)
	}
	copy(room[before:], p)
	return stopped
}

// Close does not wait for a Read in progress, which will fail and finish the recording.
func (r *recorder) Close() error {
	rc, notStored := r.rc, transport.Reason("")
	if r.mu.TryLock() {
		if r.fetch != nil {
			rc, notStored = r.finishEarly()
		}
		r.mu.Unlock()
	}
	defer noteNotStored(r.call, notStored)
	return rc.Close()
}

// finishEarly stores a body that is closed before EOF, if only the EOF is missing.
// Otherwise the stored answer stays, unless the caller has seen that it has changed.
// It returns the body to close.
func (r *recorder) finishEarly() (io.ReadCloser, transport.Reason) {
	rc := r.rc
	room, _ := r.fetch.held() // nil if the store has taken it back
	if content := bytes.TrimSpace(room[:min(r.got, len(room))]); len(content) > 0 && strings.IndexByte(jsonEnds, content[len(content)-1]) >= 0 {
		tail := body.Prefetch(context.Background(), rc, tailBytes, tailWait)
		if rest, ended := tail.Rest(); ended {
			return tail, r.add(rest, io.EOF)
		}
		rc = tail
	}
	r.end(!r.unchanged)
	return rc, transport.ReasonIncomplete
}
