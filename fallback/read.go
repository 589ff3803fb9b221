package fallback

import (
	"net/http"

	"github.com/resilienthttp/resilienthttp/fallback/internal/cache"
	"github.com/resilienthttp/resilienthttp/internal/identity"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// asker is who sent a request: what the request said, and the key of its entry.
type asker struct {
	identity.Identity
	key   cache.Digest
	known bool
}

func (k *keeper) identify(req *http.Request, who *asker) {
	owner := k.callers.Owner(req)
	who.Take(req)
	who.key, who.known = who.Digest(owner), true
}

// read stores a good answer to a GET, and serves the stored one in place of a
// failure. The answer to a HEAD can only show that the stored one is out of date.
//
// Identifying the caller is the costly part. It is best done before the request is
// sent, since a transport underneath may change that in place. But by default most
// paths never have an entry, and for those it is put off until an answer needs it.
func (k *keeper) read(c stack.Call, next stack.Caller) stack.Result {
	var (
		who asker
		key *cache.Digest
	)
	req, at := c.Req, k.placeOf(c)
	if k.cfg.MaxStale != AsServerAllows || k.cfg.Key != nil || at.HasEntries() {
		k.identify(req, &who)
		key = &who.key
	}
	fetch := at.Begin(req.URL.RawQuery, key)
	end := (*cache.Fetch).End // what becomes of the stored entry, after a panic too
	var notStored transport.Reason
	defer func() {
		if end != nil {
			end(fetch)
		}
		noteNotStored(c.Service, c.Original, notStored)
	}()

	if c.Fallback == nil && !c.Options.NoFallback {
		c.Fallback = fetch
	}
	r := next(c)
	resp := r.Resp
	answered := r.Err == nil && r.Class == transport.Success && !IsFallback(resp)
	whole := answered && resp.StatusCode == http.StatusOK && stack.IsGet(req)
	wanted := whole && (k.cfg.MaxStale != AsServerAllows || offersReuse(resp.Header))
	if wanted && !k.callers.Allows(resp) {
		wanted, notStored = false, transport.ReasonCredentials
	}
	if answered {
		end = (*cache.Fetch).Drop
	}
	if !who.known {
		if !wanted && !at.HasEntries() {
			return r
		}
		k.identify(req, &who)
	}

	old, stored := fetch.Lookup(who.key)
	if wanted && !stored { // an equal request has passed this test if there is an entry
		notStored = whyLiveOnly(req)
		wanted = notStored == ""
	}
	switch {
	case wanted:
		switch notStored = k.record(c, fetch, &who.Identity, &old, &r); notStored {
		case "":
			end = nil // the body ends the fetch
		case transport.ReasonSuperseded:
			end = (*cache.Fetch).GiveUp
		}
	case answered && !whole && stored && confirms(resp, &who.Identity, old.Header):
		end = (*cache.Fetch).End
	case stored && needsAnswer(c, &r) && stack.IsGet(req):
		if stale := staleAnswer(&old, &who.Identity, &r, k.cfg.MaxStale); stale != nil {
			return substitute(r, complete(*stale, req), stack.Stale)
		}
	}
	return r
}
