package fallback

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/cache"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// A JSON decoder stops at the closing bracket. Close then looks this far, and
// for this long, for the end of the body.
const (
	tailBytes = 64
	tailWait  = 25 * time.Millisecond
)

// record arranges for a 200 to be stored once the caller has read it, or says why it cannot be.
func (t *Transport) record(c *stack.Call, key cache.Key, since cache.Version, id *identity, resp *http.Response) (notStored transport.Reason) {
	old, known := t.host.Cache.Get(key)
	if !known && isHealthCheck(id.url.Path) {
		return transport.ReasonHealthCheck
	}
	fields := flatten(resp.Header, old.Header)
	terms := readTerms(fields)
	if why := whyNotStorable(c, id, resp, &terms); why != "" {
		return why
	}
	r := &recorder{t: t, resp: resp, rc: resp.Body, key: key, since: since, length: resp.ContentLength, old: old.Body}
	r.entry = cache.Entry{
		Header:       fields,
		Vary:         id.varied(terms.vary),
		Requested:    c.Start,
		Received:     c.Attempt.Ended,
		Expires:      c.Attempt.Ended.Add(min(t.cfg.MaxStale, terms.freshness()+terms.staleIfError-terms.age)),
		Age:          terms.age,
		Fresh:        terms.freshness(),
		Uncompressed: resp.Uncompressed,
	}
	if resp.Body == http.NoBody {
		t.report(r.finish(""))
	} else {
		resp.Body = r
	}
	return ""
}

// flatten copies h, or returns old if that says the same.
func flatten(h http.Header, old []cache.Field) []cache.Field {
	if len(old) > 0 && sameFields(h, old) {
		return old
	}
	fields := make([]cache.Field, 0, len(h))
	for name, values := range h {
		for _, value := range values {
			fields = append(fields, cache.Field{Name: name, Value: value})
		}
	}
	return fields
}

func sameFields(h http.Header, fields []cache.Field) bool {
	names := 0
	for ; len(fields) > 0; names++ {
		name := fields[0].Name
		values := h[name]
		n := len(values)
		if n == 0 || n > len(fields) || n < len(fields) && fields[n].Name == name ||
			!slices.EqualFunc(fields[:n], values, func(f cache.Field, v string) bool { return f.Name == name && f.Value == v }) {
			return false
		}
		fields = fields[n:]
	}
	return names == len(h)
}

// recorder is a response body that stores itself. While it matches the body
// stored before, it shares that one and copies nothing.
type recorder struct {
	t      *Transport
	resp   *http.Response
	rc     io.ReadCloser
	key    cache.Key
	since  cache.Version
	length int64

	mu    sync.Mutex // held through a Read
	entry cache.Entry
	old   []byte // that entry.Body is a prefix of; nil once they differ
	done  bool
}

func (r *recorder) Read(p []byte) (int, error) {
	n, why, err := r.read(p)
	r.t.report(why)
	return n, err
}

func (r *recorder) read(p []byte) (n int, notStored transport.Reason, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	n, err = r.rc.Read(p)
	switch {
	case r.done:
	case !r.add(p[:n]):
		notStored = r.finish(transport.ReasonTooLarge)
	case err == io.EOF, err == nil && r.length > 0 && int64(len(r.entry.Body)) >= r.length:
		notStored = r.finish("")
	case err != nil:
		notStored = r.finish(transport.ReasonIncomplete)
	}
	return n, notStored, err
}

// Close does not wait for a Read in progress, which will fail and finish the recording.
func (r *recorder) Close() error {
	if !r.mu.TryLock() {
		return r.rc.Close()
	}
	rc, why := r.rc, transport.Reason("")
	if !r.done {
		rc, why = r.finishEarly()
	}
	r.mu.Unlock()
	err := rc.Close()
	r.t.report(why)
	return err
}

// finishEarly stores a body that is closed before EOF, if only the EOF is missing.
func (r *recorder) finishEarly() (io.ReadCloser, transport.Reason) {
	if !looksLikeWholeJSON(r.entry.Body) {
		return r.rc, r.finish(transport.ReasonIncomplete)
	}
	tail := body.Prefetch(context.Background(), r.rc, tailBytes, tailWait)
	if rest, ended := tail.Rest(); !ended || !r.add(rest) {
		return tail, r.finish(transport.ReasonIncomplete)
	}
	return tail, r.finish("")
}

func looksLikeWholeJSON(b []byte) bool {
	b = bytes.TrimSpace(b)
	if len(b) < 2 {
		return false
	}
	first, last := b[0], b[len(b)-1]
	return first == '{' && last == '}' || first == '[' && last == ']' || first == '"' && last == '"'
}

// add appends p to the recording, unless that would make it too large.
func (r *recorder) add(p []byte) bool {
	have := len(r.entry.Body)
	switch {
	case have+len(p) > cache.MaxEntryBytes:
		return false
	case r.old != nil && bytes.HasPrefix(r.old[have:], p):
		r.entry.Body = r.old[:have+len(p)]
		return true
	case r.old != nil || have == 0:
		own := make([]byte, 0, max(have+len(p), int(r.length)))
		r.entry.Body, r.old = append(own, r.entry.Body...), nil
	}
	r.entry.Body = append(r.entry.Body, p...)
	return true
}

// finish ends the recording. It stores the answer unless there is a reason not
// to, and returns that reason.
func (r *recorder) finish(notStored transport.Reason) transport.Reason {
	switch store := r.t.host.Cache; {
	case notStored != "":
		store.Remove(r.key)
	case r.length > 0 && int64(len(r.entry.Body)) != r.length:
		return r.finish(transport.ReasonIncomplete)
	case len(r.resp.Trailer) > 0:
		return r.finish(transport.ReasonStream)
	case !store.Put(r.key, &r.entry, r.since):
		notStored = transport.ReasonSuperseded
	}
	r.done, r.entry.Body, r.old = true, nil, nil
	return notStored
}
