package fallback

import (
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/identity"
	"github.com/resilienthttp/resilienthttp/internal/longpoll"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// read stores a good answer to a GET, and serves the stored one in place of a
// failure. The answer to a HEAD can only show that the stored one is out of date.
//
// Identifying the caller is the costly part. It is best done before the request is
// sent, since a transport underneath may change that in place. But by default most
// paths never have an entry, and for those it is put off until an answer needs it.
func (k *keeper) read(c stack.Call, next stack.Caller) stack.Result {
	var (
		id        identity.Identity
		outdates  bool // the answer has shown the stored one to be out of date
		notStored transport.Reason
	)
	isGet := stack.IsGet(c.Req)
	f, hasEntries := k.store.begin(placeOf(&c), c.Req.URL.RawQuery, k.maxStale)
	defer func() {
		if f != nil {
			f.end(outdates)
		}
		noteNotStored(c.Origin, notStored)
	}()
	identified := hasEntries || k.maxStale != AsServerAllows || k.callers.Owner != nil
	if identified {
		id = identity.Of(c.Req)
		f.setKey(k.callers.Key(&id, c.Req))
	}
	if c.Fallback == nil && !c.Options.NoFallback {
		c.Fallback = f
	}

	r := next(c)
	outdates = r.Resp != nil && r.Class == transport.Success && !IsFallback(r.Resp)
	whole := outdates && r.Resp.StatusCode == http.StatusOK && isGet
	wanted := whole && (k.maxStale != AsServerAllows || offersReuse(r.Resp.Header))
	if !identified {
		// A failure is worth a look, since another call may have stored an answer meanwhile.
		if failed := !outdates && r.Sends > 0; !wanted && !failed {
			return r
		}
		id = identity.Of(c.Req)
		f.setKey(k.callers.Key(&id, c.Req))
	}
	switch old := f.lookup(); {
	case wanted:
		a := newAnswer(&r, &id, old, k.maxStale)
		if notStored = k.obstacle(&c, &id, &r, a, old); notStored == "" {
			record(c.Origin, f, r.Resp, a, old)
			f = nil // the body ends it
		}
	case old == nil:
	case outdates:
		outdates = whole || !old.confirmedBy(r.Resp, &id)
	case needsAnswer(c, &r) && isGet && old.covers(&id, &r, k.maxStale):
		return substitute(r, complete(old.response(&r), c.Req), stack.Stale)
	}
	return r
}

// obstacle says why a, which came in r for the request id, may not be stored. It is empty if it may.
// Old is the answer that a would replace, or nil.
func (k *keeper) obstacle(c *stack.Call, id *identity.Identity, r *stack.Result, a, old *answer) transport.Reason {
	newURL := old == nil // if not, it has passed these checks before
	switch {
	case !k.callers.Shares(id, r.Resp, c.Replaced):
		return transport.ReasonCredentials
	case c.Polls, newURL && longpoll.Watches(c.Req): // its answer means "this still holds now", which no copy can say
		return transport.ReasonLongPoll
	case newURL && isHealthCheck(c.Req.URL.Path):
		return transport.ReasonHealthCheck
	case a.ForbidsReuse, a.expires <= a.received, header.Has(a.vary, "*"),
		header.ParseCacheControl(id.Values("Cache-Control")).NoStore:
		return transport.ReasonForbidden
	case r.Resp.ContentLength > maxBody:
		return transport.ReasonTooLarge
	case r.Body == body.Stream:
		return transport.ReasonStream
	}
	return ""
}

// noteNotStored reports why the answer to a call was not kept, if there is a reason.
func noteNotStored(call *stack.Origin, why transport.Reason) {
	if why != "" {
		call.Service.Note(call.Original, transport.Event{Kind: transport.KindNotStored, Reason: why})
	}
}
