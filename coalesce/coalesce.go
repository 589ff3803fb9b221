// Package coalesce lets identical GETs of one caller share one request while they are
// in flight together. It is a layer of package resilienthttp, and tells callers apart
// as the stale cache does.
//
// A request lasts until its last caller leaves, so one caller's deadline fails no other call. If it is
// refused, the other callers try for themselves. A GET never joins a request that began before the
// client's latest write to that host ended, so mark a POST that only reads with SafeToRepeat.
//
// Calls that wait for an answer which cannot be shared have lost that time. So each host remembers the latest 1,024
// such GETs, and identical ones leave at once. To see whether a large or slow body has changed, one of
// the calls that overlap has its body read ahead, for up to a second. A lone call's body is never read ahead.
package coalesce

import (
	"net/http"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/identity"
	"github.com/resilienthttp/resilienthttp/internal/longpoll"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/internal/table"
)

// Config says whether requests are shared. The zero value is the default.
type Config struct {
	// Enabled switches coalescing on. An answer is shared if its body is no stream, has
	// at most 1 MiB and comes within a second of its headers, and if it sets no cookie and
	// says neither no-store nor no-cache. Otherwise the calls that waited for it send their
	// own requests, and later ones do not wait until an answer could be shared again.
	//
	// Over a transport that may add credentials, only public answers are shared, unless
	// Fallback.Key or Fallback.MaxStale is set.
	Enabled bool
}

// state is one host's requests that can still be joined, and what it has learned of its pages.
// It is the package's [stack.Layer].
type state struct {
	mu      sync.Mutex
	flights map[key]*flight
	hints   *table.Table[page, hint]
}

// page is what a GET asks for, and for whom.
type page struct {
	request, conditions identity.Digest
	replaced            bool // see stack.Origin
}

// key is what calls must have in common to share a request.
type key struct {
	page
	layer             *layer // which stands for the policy
	tenant            *stack.Tenant
	writes            uint64          // so that no call joins a request from before the latest write
	varied            identity.Digest // of the headers that the page's hint names
	patience          time.Duration
	resendsHangs      bool          // a call with patience and no deadline has each attempt cut at the automatic limit
	attempt, bodyIdle time.Duration // these three are the caller's own options
	maxAttempts       int
}

func init() { stack.Provide(func() stack.Layer[Config] { return new(state) }) }

func (s *state) Join(cfg Config, ch *stack.Chain) {
	if cfg.Enabled {
		ch.AddCall(stack.AtCoalesce, func(next stack.Caller) stack.Caller { return (&layer{s, ch.Callers, next}).call })
	}
}

type layer struct {
	*state
	callers identity.Rule
	next    stack.Caller
}

func (l *layer) call(c stack.Call) stack.Result {
	if !stack.IsGet(c.Req) || body.Present(c.Req) {
		return l.next(c)
	}
	id := new(identity.Of(c.Req))
	if !mayJoin(c, id) {
		return l.next(c)
	}
	k := key{layer: l, tenant: c.Tenant, writes: c.Service.Writes.Load(), patience: c.Patience, resendsHangs: c.Patience > 0 && c.Automatic > 0}
	k.page = page{request: l.callers.Key(id, c.Req), conditions: id.Conditions(), replaced: c.Replaced}
	k.attempt, k.bodyIdle, k.maxAttempts = c.Options.Attempt, c.Options.BodyIdle, c.Options.MaxAttempts
	f, leads := l.join(c, id, k)
	if f == nil {
		return l.next(c)
	}
	if leads {
		f.start(c)
	}
	return f.await(c, id, leads)
}

// mayJoin reports whether the GET c may wait for another's request. It may not if it
// resumes a body, asks for a stream, or says how fresh its answer must be. Nor may a
// call that has ended already, since its leaving would close the flight to others.
func mayJoin(c stack.Call, id *identity.Identity) bool {
	return c.Resumes == 0 && !c.Polls && !longpoll.Watches(c.Req) && c.Req.Context().Err() == nil &&
		header.Values(c.Req.Header, "Upgrade") == nil && id.Values("Cache-Control") == nil && id.Values("Pragma") == nil &&
		!header.IsStream(http.Header{"Content-Type": header.Values(c.Req.Header, "Accept")})
}

// join adds c to the flight for k, and reports whether c has to start it. It returns nil if c
// should go alone. A page with an obstacle still has a flight, whose answer shows whether the
// obstacle has gone, but only the leader waits for it.
func (l *layer) join(c stack.Call, id *identity.Identity, k key) (f *flight, leads bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.flights == nil {
		l.flights, l.hints = map[key]*flight{}, &table.Table[page, hint]{Capacity: maxHints}
	}
	known := l.hintFor(k.page)
	k.varied = id.Varied([]string{known.vary})
	if f = l.flights[k]; f == nil {
		l.flights[k] = newFlight(l, k, c.Req)
		return l.flights[k], true
	}
	f.wanted = true
	if known.obstacle != none {
		return nil, false
	}
	f.waiting++
	return f, false
}
