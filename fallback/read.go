package fallback

import (
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/cache"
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

func (t *Transport) identify(req *http.Request, who *asker) {
	var owner string
	if t.cfg.Key != nil {
		owner = t.cfg.Key(req)
	}
	who.Take(req)
	who.key, who.known = who.Digest(owner), true
}

// read stores a good answer to a GET, and serves the stored one in place of a
// failure. The answer to a HEAD can only show that the stored one is out of date.
//
// Identifying the caller is the costly part. It is best done before the request is
// sent, since a transport underneath may change that in place. But by default most
// paths never have an entry, and for those it is put off until an answer needs it.
func (t *Transport) read(c *stack.Call, req *http.Request, next stack.Handler) (*http.Response, error) {
	var (
		who asker
		key *cache.Digest
	)
	at := t.placeOf(req)
	if t.cfg.MaxStale != AsServerAllows || t.cfg.Key != nil || at.HasEntries() {
		t.identify(req, &who)
		key = &who.key
	}
	fetch := at.Begin(req.URL.RawQuery, key)
	end := (*cache.Fetch).End // what becomes of the stored entry, after a panic too
	var notStored transport.Reason
	defer func() {
		if end != nil {
			end(fetch)
		}
		t.report(notStored)
	}()

	resp, err := next(c, req)
	answered := err == nil && c.Attempt.Class == transport.Success && !IsFallback(resp)
	whole := answered && resp.StatusCode == http.StatusOK && stack.IsGet(req)
	wanted := whole && (t.cfg.MaxStale != AsServerAllows || offersReuse(resp.Header))
	if wanted {
		notStored = t.whyNotShared(resp)
		wanted = notStored == ""
	}
	if answered {
		end = (*cache.Fetch).Drop
	}
	if !who.known {
		if !wanted && !at.HasEntries() {
			return resp, err
		}
		t.identify(req, &who)
	}

	old, stored := fetch.Lookup(who.key)
	if wanted && !stored { // an equal request has passed this test if there is an entry
		notStored = whyLiveOnly(req)
		wanted = notStored == ""
	}
	switch {
	case wanted:
		switch notStored = t.record(c, fetch, &who.Identity, &old, resp); notStored {
		case "":
			end = nil // the body ends the fetch
		case transport.ReasonSuperseded:
			end = (*cache.Fetch).GiveUp
		}
	case answered && !whole && stored && confirms(resp, &who.Identity, old.Header):
		end = (*cache.Fetch).End
	case stored && needsAnswer(c) && stack.IsGet(req):
		if stale := staleAnswer(c, &old, &who.Identity, resp); stale != nil {
			c.Outcome = transport.OutcomeStale
			return inPlaceOf(resp, complete(*stale, req)), nil
		}
	}
	return resp, err
}

// whyNotShared says why resp may not be kept for whoever sends the same request.
// Over an opaque transport equal requests can come from different callers, so the
// server must have called the answer public, or the Config must vouch for it.
func (t *Transport) whyNotShared(resp *http.Response) transport.Reason {
	if t.opaque && t.cfg.MaxStale == AsServerAllows && t.cfg.Key == nil {
		if d := parseCacheControl(resp.Header["Cache-Control"]); !d.public || d.private {
			return transport.ReasonCredentials
		}
	}
	return ""
}
