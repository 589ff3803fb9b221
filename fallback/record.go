package fallback

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/fallback/internal/cache"
	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/identity"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// A JSON decoder stops at the closing bracket. Close then looks this far, and
// for this long, for the end of the body.
const (
	tailBytes = 64
	tailWait  = 25 * time.Millisecond
)

// record arranges for a 200 to take the place of old once the caller has read it,
// or says why it cannot. Unless it gives a reason, it sees to the end of fetch.
func (k *keeper) record(c stack.Call, fetch *cache.Fetch, id *identity.Identity, old *cache.Entry, answer *stack.Result) (notStored transport.Reason) {
	resp := answer.Resp
	if k.callers.Altered(id, resp) {
		return transport.ReasonCredentials
	}
	e := cache.Entry{
		Header:       old.Header,
		Conditions:   id.Conditions(),
		Received:     answer.Ended,
		Took:         answer.Took,
		Uncompressed: resp.Uncompressed,
	}
	sameHeader := len(old.Header) > 0 && sameFields(resp.Header, old.Header)
	if !sameHeader {
		e.Header = flatten(resp.Header)
	}
	terms := readTerms(e.Header)
	if why := whyNotStorable(id, answer, &terms); why != "" {
		return why
	}
	if e.Vary, e.Expires = id.Varied(terms.vary), terms.expiry(&e, k.cfg.MaxStale); e.Expires <= e.Received {
		return transport.ReasonForbidden
	}
	sameLength := resp.ContentLength <= 0 || resp.ContentLength == int64(len(old.Body))
	if sameLength && (sameHeader || !otherVersion(resp.Header, old.Header)) {
		e.Body = old.Body // likely to come again
	}
	if err := fetch.Record(&e, int(resp.ContentLength), old.Received == 0 && id.IsOneOff()); err != nil {
		return reasonFor(err)
	}
	r := &recorder{service: c.Service, req: c.Original, resp: resp, rc: resp.Body, length: resp.ContentLength, fetch: fetch}
	if resp.Body == http.NoBody {
		r.note(r.store())
	} else {
		resp.Body = r
	}
	return ""
}

func reasonFor(err error) transport.Reason {
	switch {
	case err == nil:
		return ""
	case errors.Is(err, cache.ErrTooLarge):
		return transport.ReasonTooLarge
	case errors.Is(err, cache.ErrNoRoom):
		return transport.ReasonNoRoom
	}
	return transport.ReasonSuperseded
}

func flatten(h http.Header) []cache.Field {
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

// recorder is a response body that stores itself.
type recorder struct {
	service *stack.Service
	req     *http.Request
	resp    *http.Response
	rc      io.ReadCloser
	length  int64

	mu    sync.Mutex   // held through a Read
	fetch *cache.Fetch // nil once the recording has ended
	got   int64
}

func (r *recorder) note(notStored transport.Reason) { noteNotStored(r.service, r.req, notStored) }

func (r *recorder) Read(p []byte) (int, error) {
	n, why, err := r.read(p)
	r.note(why)
	return n, err
}

func (r *recorder) read(p []byte) (n int, notStored transport.Reason, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	n, err = r.rc.Read(p)
	if r.fetch == nil {
		return n, "", err
	}
	switch notStored = r.add(p[:n]); {
	case notStored != "":
	case err == io.EOF, err == nil && r.length > 0 && r.got >= r.length:
		notStored = r.store()
	case err != nil:
		notStored = r.end((*cache.Fetch).End, transport.ReasonIncomplete) // half an answer is no reason to lose a whole one
	}
	return n, notStored, err
}

// Close does not wait for a Read in progress, which will fail and finish the recording.
func (r *recorder) Close() error {
	if !r.mu.TryLock() {
		return r.rc.Close()
	}
	rc, why := r.rc, transport.Reason("")
	if r.fetch != nil {
		rc, why = r.finishEarly()
	}
	r.mu.Unlock()
	err := rc.Close()
	r.note(why)
	return err
}

// finishEarly stores a body that is closed before EOF, if only the EOF is missing.
// Otherwise the stored answer stays, unless the caller has seen that it has changed.
func (r *recorder) finishEarly() (io.ReadCloser, transport.Reason) {
	rc := r.rc
	content, unchanged := r.fetch.Recorded()
	if looksLikeWholeJSON(content) {
		tail := body.Prefetch(context.Background(), rc, tailBytes, tailWait)
		if rest, ended := tail.Rest(); ended {
			if why := r.add(rest); why != "" {
				return tail, why
			}
			return tail, r.store()
		}
		rc = tail
	}
	if unchanged {
		return rc, r.end((*cache.Fetch).End, transport.ReasonIncomplete)
	}
	return rc, r.end((*cache.Fetch).GiveUp, transport.ReasonIncomplete)
}

func looksLikeWholeJSON(b []byte) bool {
	b = bytes.TrimSpace(b)
	if len(b) < 2 {
		return false
	}
	first, last := b[0], b[len(b)-1]
	return first == '{' && last == '}' || first == '[' && last == ']' || first == '"' && last == '"'
}

// add appends p to the recording, or ends the recording and says why.
func (r *recorder) add(p []byte) (notStored transport.Reason) {
	if len(p) == 0 {
		return ""
	}
	r.got += int64(len(p))
	if err := r.fetch.Append(p); err != nil {
		return r.end((*cache.Fetch).GiveUp, reasonFor(err))
	}
	return ""
}

// store ends the recording of a body that has ended, and stores it or says why not.
func (r *recorder) store() (notStored transport.Reason) {
	switch {
	case r.length > 0 && r.got != r.length:
		return r.end((*cache.Fetch).End, transport.ReasonIncomplete)
	case len(r.resp.Trailer) > 0:
		return r.end((*cache.Fetch).GiveUp, transport.ReasonStream)
	}
	fetch := r.fetch
	r.fetch = nil
	return reasonFor(fetch.Commit())
}

// end ends the recording in the way given, and returns why.
func (r *recorder) end(how func(*cache.Fetch), why transport.Reason) transport.Reason {
	how(r.fetch)
	r.fetch = nil
	return why
}
