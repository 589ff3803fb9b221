package fallback

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/fallback/internal/cache"
	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/identity"
	"github.com/resilienthttp/resilienthttp/internal/longpoll"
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

// record arranges for a 200 to take the place of old once the caller has read it,
// or says why it cannot. Unless it gives a reason, it sees to the end of fetch.
func (k *keeper) record(c *stack.Call, fetch *cache.Fetch, id *identity.Identity, old *cache.Entry, answer *stack.Result) (notStored transport.Reason) {
	resp := answer.Resp
	e := cache.Entry{Header: old.Header, Received: answer.Ended, Took: answer.Took, Uncompressed: resp.Uncompressed}
	sameHeader := sameFields(resp.Header, old.Header)
	if !sameHeader {
		e.Header = flatten(resp.Header)
	}
	terms := readTerms(e.Header)
	e.Vary, e.Conditions, e.Expires = id.Varied(terms.vary), id.Conditions(), terms.expiry(&e, k.maxStale)
	first := old.Body == nil // if not, an equal request has passed the checks of its URL
	switch {
	case !k.callers.Shares(id, resp, c.Replaced):
		return transport.ReasonCredentials
	case first && (c.Polls || longpoll.Watches(c.Req)): // its answer means "this still holds now", which no copy can say
		return transport.ReasonLongPoll
	case first && isHealthCheck(c.Req.URL.Path):
		return transport.ReasonHealthCheck
	case terms.forbids, e.Expires <= e.Received, header.Has(terms.vary, "*"), parseCacheControl(id.Values("Cache-Control")).noStore:
		return transport.ReasonForbidden
	case resp.ContentLength > cache.MaxEntryBytes:
		return transport.ReasonTooLarge
	case answer.Body == body.Stream:
		return transport.ReasonStream
	}
	if !first && (resp.ContentLength <= 0 || int(resp.ContentLength) == len(*old.Body)) && (sameHeader || !otherVersion(e.Header, old.Header)) {
		e.Body = old.Body // likely to come again
	}
	fetch.Record(&e, int(resp.ContentLength), first && id.IsOneOff())
	r := &recorder{service: c.Service, req: c.Original, resp: resp, rc: resp.Body, left: resp.ContentLength, sized: resp.ContentLength > 0, fetch: fetch}
	if resp.Body == http.NoBody {
		noteNotStored(r.service, r.req, r.add(nil, io.EOF))
	} else {
		resp.Body = r
	}
	return ""
}

// recorder is a response body that stores itself.
type recorder struct {
	service *stack.Service
	req     *http.Request
	resp    *http.Response
	rc      io.ReadCloser
	sized   bool

	mu    sync.Mutex   // held through a Read
	fetch *cache.Fetch // nil once the recording has ended
	left  int64        // how many bytes of a sized body are still to come
}

func (r *recorder) Read(p []byte) (int, error) {
	var notStored transport.Reason
	r.mu.Lock()
	defer func() {
		r.mu.Unlock()
		noteNotStored(r.service, r.req, notStored)
	}()
	n, err := r.rc.Read(p)
	if r.fetch != nil {
		notStored = r.add(p[:n], err)
	}
	return n, err
}

// add records the result of a Read. If that ends the recording, it stores the body or says why not.
func (r *recorder) add(p []byte, err error) (notStored transport.Reason) {
	r.left -= int64(len(p))
	switch notStored = r.fetch.Append(p); {
	case notStored != "":
	case err == nil && (!r.sized || r.left > 0):
		return ""
	case err != nil && err != io.EOF, r.sized && r.left != 0: //nolint:errorlint // a Reader returns EOF itself
		notStored = transport.ReasonIncomplete
	case len(r.resp.Trailer) > 0:
		notStored = transport.ReasonStream
	default:
		notStored = r.fetch.Commit()
	}
	r.fetch.End(notStored != "" && notStored != transport.ReasonIncomplete) // half an answer is no reason to lose a whole one
	r.fetch = nil
	return notStored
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
	defer noteNotStored(r.service, r.req, notStored)
	return rc.Close()
}

// finishEarly stores a body that is closed before EOF, if only the EOF is missing.
// Otherwise the stored answer stays, unless the caller has seen that it has changed.
// It returns the body to close.
func (r *recorder) finishEarly() (io.ReadCloser, transport.Reason) {
	rc := r.rc
	content, unchanged := r.fetch.Recorded()
	if content = bytes.TrimSpace(content); len(content) > 0 && strings.IndexByte(jsonEnds, content[len(content)-1]) >= 0 {
		tail := body.Prefetch(context.Background(), rc, tailBytes, tailWait)
		if rest, ended := tail.Rest(); ended {
			return tail, r.add(rest, io.EOF)
		}
		rc = tail
	}
	r.fetch.End(!unchanged)
	r.fetch = nil
	return rc, transport.ReasonIncomplete
}
