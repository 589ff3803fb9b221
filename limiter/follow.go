package limiter

import (
	"context"
	"hash/maphash"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/quota"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/internal/table"
	"github.com/resilienthttp/resilienthttp/internal/urlpath"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Until a host has answered, coldCalls may go. Later ones wait for that answer, for
// coldWait or a thirtieth of their time, whichever is less.
const coldCalls, coldWait = 96, time.Second

// follower paces the requests to one host by what that host says of its quotas.
//
// An owner is whoever a request is charged to, usually a set of credentials. A scope
// is a group of routes that the server counts together, such as GitHub's "search".
// An [account] is the quota of one owner in one scope, and has an [allowance] for each
// of the server's limits, such as requests a minute and tokens a day.
type follower struct {
	*shared
	seed   maphash.Seed                // keeps the host's entries in the tables apart from those of other hosts
	global atomic.Pointer[globalPause] // the latest
	scoped atomic.Bool                 // the host has named a scope

	cold     context.Context // ends at the first answer
	answered context.CancelFunc
	calls    atomic.Int64 // counted only until then
}

// globalPause is a refusal that the server has said is about all the scopes of an owner.
type globalPause struct {
	owner uint64
	until time.Time
}

type (
	accountKey   struct{ owner, scope, resource uint64 }
	accountEntry = table.Entry[accountKey, *account]
)

// quotaScope is a group of routes. The zero value is for routes of which the server has named none.
type quotaScope struct {
	name        uint64
	perResource bool
}

// awaitFirstAnswer keeps a first burst from being spent before the host can state its quota. It holds c until limit at most.
func (f *follower) awaitFirstAnswer(c *stack.Call, limit mono.Time) {
	if now := mono.Now(); f.cold.Err() == nil && f.calls.Add(1) > coldCalls {
		c.Sleep(min(coldWait, c.Deadline.Sub(now)/30, limit.Sub(now)), f.cold.Done())
		c.Waited(now, transport.ReasonQuota, transport.Rule{})
	}
}

// finish takes an attempt out of flight, and learns from resp unless resp is nil. If
// resp names another scope than that of charged, its figures go to that scope's account.
func (f *follower) finish(req *http.Request, charged *account, sent time.Time, resp *http.Response) {
	defer f.answered()
	if resp == nil {
		charged.finish(sent, nil)
		return
	}
	r, owner := newReport(resp, sent), charged.owner
	if r.retryAfter > 0 && quota.Global(resp.Header) {
		pause := &globalPause{owner, time.Now().Add(min(r.retryAfter, trustFor))}
		if earlier := f.global.Swap(pause); earlier != nil && earlier.owner == owner && earlier.until.After(pause.until) {
			f.global.CompareAndSwap(pause, earlier)
		}
	}
	if name, perResource := quota.Scope(resp.Header); name != "" {
		in := quotaScope{maphash.String(f.seed, name), perResource}
		f.setScope(req, &in)
		named := f.acquire(owner, in, req)
		defer named.Release()
		if named.Value != charged {
			named.Value.finish(time.Time{}, r)
			r = nil
		}
	}
	charged.finish(sent, r)
}

// expectedAccount acquires the account that req is likely to be charged to: the
// owner's account in the scope of the most similar known route.
func (f *follower) expectedAccount(owner uint64, req *http.Request) *accountEntry {
	if f.scoped.Load() {
		for _, route := range slices.Backward(f.routes(req)) {
			if known := f.scopes.Acquire(route); known != nil {
				defer known.Release()
				return f.acquire(owner, *known.Value.Load(), req)
			}
		}
	}
	return f.acquire(owner, quotaScope{}, req)
}

// setScope remembers the scope of req for similar routes.
func (f *follower) setScope(req *http.Request, in *quotaScope) {
	for _, route := range f.routes(req) {
		known := f.scopes.Add(route, func() *atomic.Pointer[quotaScope] {
			p := new(atomic.Pointer[quotaScope])
			p.Store(in)
			return p
		})
		known.Value.Store(in)
		known.Release()
	}
	f.scoped.Store(true)
}

// acquire finds or adds the account for req in that scope. The caller must release it.
func (f *follower) acquire(owner uint64, in quotaScope, req *http.Request) *accountEntry {
	key := accountKey{owner: owner, scope: in.name}
	if in.perResource {
		key.resource = maphash.String(f.seed, topResource(req.URL.Path))
	}
	return f.accounts.Add(key, func() *account {
		a := &account{owner: owner, host: f}
		a.gate = newGate(a, transport.ReasonQuota)
		return a
	})
}

// topResource returns the first number in path: "42" for /api/v10/channels/42/messages/7.
func topResource(path string) string {
	for segment := range strings.SplitSeq(path, "/") {
		if _, ok := header.Number(segment); ok {
			return segment
		}
	}
	return ""
}

// routes returns hashes of ever closer descriptions of req. A path segment with a
// digit is taken for an id and left out, so GET /repos/42/labels gives "repos",
// "repos labels" and "repos labels GET".
func (f *follower) routes(req *http.Request) (routes []uint64) {
	var h maphash.Hash
	h.SetSeed(f.seed)
	for segment := range urlpath.Shape(req.URL.Path) {
		if segment != urlpath.ID {
			maphash.WriteComparable(&h, segment)
			routes = append(routes, h.Sum64())
		}
	}
	maphash.WriteComparable(&h, " "+req.Method)
	return append(routes, h.Sum64())
}

// ownerOf returns a hash that stands for whose quota req spends: the hash of
// quotaKey's result or, if quotaKey is nil, of req's credentials. The hashes of the
// credentials are added up, so that their order does not matter.
func ownerOf(seed maphash.Seed, quotaKey func(*http.Request) string, req *http.Request) (sum uint64) {
	if quotaKey != nil {
		return maphash.String(seed, quotaKey(req))
	}
	sum = maphash.String(seed, "") // so that requests with no credentials also differ by host
	add := func(name, value string) { sum += maphash.Comparable(seed, [2]string{name, strings.TrimSpace(value)}) }
	if req.URL.User != nil {
		add("", req.URL.User.String())
	}
	for name, values := range req.Header {
		if name = http.CanonicalHeaderKey(name); isCredential(name) {
			for _, value := range values {
				add(name, value)
			}
		}
	}
	for pair := range strings.SplitSeq(req.URL.RawQuery, "&") {
		name, value, _ := strings.Cut(pair, "=")
		switch name = strings.ToLower(name); name {
		case "key", "apikey", "api_key", "api-key", "access_token":
			add(name, value)
		}
	}
	return sum
}

// isCredential goes by the last word of a canonical header name, so X-Api-Key is
// a credential and X-Key-Format is not.
func isCredential(name string) bool {
	switch name[strings.LastIndexByte(name, '-')+1:] {
	case "Authorization", "Auth", "Cookie", "Key", "Apikey", "Token", "Secret", "Account", "Organization", "Project", "Tenant":
		return !strings.Contains(name, "Idempotency")
	}
	return strings.HasSuffix(name, "Tenant-Id") || strings.HasSuffix(name, "Client-Id")
}
