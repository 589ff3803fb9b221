package fallback

import (
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/identity"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// read stores a good answer to a GET, and serves the stored one in place of a
// failure. The answer to a HEAD can only show that the stored one is out of date.
//
// Identifying the caller is the costly part. It is best done before the request is
// sent, since a transport underneath may change that in place. But by default most
// paths never have an entry, and for those it is put off until an answer needs it.
func (k *keeper) read(c stack.Call, next stack.Caller) (r stack.Result) {
	var (
		req       = c.Req
		id        *identity.Identity
		outdates  bool // the answer has shown the stored one to be out of date
		notStored transport.Reason
	)
	fetch, hasEntries := k.store.Begin(placeOf(&c), req.URL.RawQuery)
	defer func() {
		if fetch != nil {
			fetch.End(outdates)
		}
		noteNotStored(c.Service, c.Original, notStored)
	}()
	identify := func() {
		id = identity.Of(req)
		fetch.SetKey(k.callers.Key(id, req))
	}
	if hasEntries || k.maxStale != AsServerAllows || k.callers.Owner != nil {
		identify()
	}
	if c.Fallback == nil && !c.Options.NoFallback {
		c.Fallback = fetch
	}

	r = next(c)
	outdates = r.Resp != nil && r.Class == transport.Success && !IsFallback(r.Resp)
	whole := outdates && r.Resp.StatusCode == http.StatusOK && stack.IsGet(req)
	wanted := whole && (k.maxStale != AsServerAllows || offersReuse(r.Resp.Header))
	if id == nil {
		// A failure is worth a look, since another call may have stored an answer meanwhile.
		if failed := !outdates && r.Sends > 0; !wanted && !failed {
			return r
		}
		identify()
	}
	switch old, stored := fetch.Lookup(); {
	case wanted:
		if notStored = k.record(&c, fetch, id, &old, &r); notStored == "" {
			fetch = nil // the body ends it
		}
	case stored && outdates:
		outdates = whole || !confirms(r.Resp, id, old.Header)
	case stored && needsAnswer(c, &r) && stack.IsGet(req):
		if stale := staleAnswer(&old, id, &r, k.maxStale); stale != nil {
			return substitute(r, complete(*stale, req), stack.Stale)
		}
	}
	return r
}
