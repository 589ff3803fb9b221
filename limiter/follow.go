package limiter

import (
	"hash/maphash"
	"net/http"
	"slices"
	"strings"
	"sync"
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
	*quotaTables
	seed   maphash.Seed // keeps the host's entries in the tables apart from those of other hosts
	scoped atomic.Bool  // the host has named a scope

	calls    atomic.Int64  // counted only until the first answer
	answered chan struct{} // closed at the first answer
	once     sync.Once
}

// quotaTables hold what all the hosts of a client have said of their quotas, within
// one bound. They hold hashes, and no credential or path.
type quotaTables struct {
	accounts table.Table[accountKey, *account]
	scopes   table.Table[uint64, *atomic.Pointer[quotaScope]] // by route
}

// remembered is the capacity of each table.
const remembered = 4096

func newQuotaTables() *quotaTables {
	t := new(quotaTables)
	t.accounts.Capacity, t.scopes.Capacity = remembered, remembered
	return t
}

// accountKey finds an account. A global account only holds a pause for all the scopes of its owner.
type accountKey struct {
	owner, scope, resource uint64
	global                 bool
}

type accountEntry = table.Entry[accountKey, *account]

// quotaScope is a group of routes. The zero value is for routes of which the server has named none.
type quotaScope struct {
	name        uint64
	perResource bool
}

// awaitFirstAnswer keeps a first burst from being spent before the host can state its quota. It holds c until limit at most.
func (s *follower) awaitFirstAnswer(c *stack.Call, limit mono.Time) {
	select {
	case <-s.answered:
	default:
		if now := mono.Now(); s.calls.Add(1) > coldCalls {
			c.Sleep(min(coldWait, c.Deadline.Sub(now)/30, limit.Sub(now)), s.answered)
			c.Waited(now, transport.ReasonQuota, transport.Rule{})
		}
	}
}

// finish takes an attempt out of flight, and learns from resp unless resp is nil. If
// resp names another scope than that of charged, its figures go to that scope's account.
func (s *follower) finish(req *http.Request, charged *account, sent time.Time, resp *http.Response) {
	defer s.once.Do(func() { close(s.answered) })
	if resp == nil {
		charged.finish(sent, nil)
		return
	}
	r, owner := newReport(resp, sent), charged.key.owner
	if r.retryAfter > 0 && quota.Global(resp.Header) {
		global := s.acquire(accountKey{owner: owner, global: true})
		global.Value.pauseUntil(time.Now().Add(min(r.retryAfter, trustFor)))
		global.Release()
	}
	if name, perResource := quota.Scope(resp.Header); name != "" {
		in := quotaScope{maphash.String(s.seed, name), perResource}
		s.setScope(req, &in)
		named := s.acquire(s.keyOf(owner, in, req))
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
func (s *follower) expectedAccount(owner uint64, req *http.Request) *accountEntry {
	if s.scoped.Load() {
		for _, route := range slices.Backward(s.routes(req)) {
			if known := s.scopes.Acquire(route); known != nil {
				defer known.Release()
				return s.acquire(s.keyOf(owner, *known.Value.Load(), req))
			}
		}
	}
	return s.acquire(accountKey{owner: owner})
}

// setScope remembers the scope of req for similar routes.
func (s *follower) setScope(req *http.Request, in *quotaScope) {
	for _, route := range s.routes(req) {
		known := s.scopes.Add(route, func() *atomic.Pointer[quotaScope] {
			p := new(atomic.Pointer[quotaScope])
			p.Store(in)
			return p
		})
		known.Value.Store(in)
		known.Release()
	}
	s.scoped.Store(true)
}

func (s *follower) keyOf(owner uint64, in quotaScope, req *http.Request) accountKey {
	key := accountKey{owner: owner, scope: in.name}
	if in.perResource {
		key.resource = maphash.String(s.seed, topResource(req.URL.Path))
	}
	return key
}

func (s *follower) acquire(key accountKey) *accountEntry {
	return s.accounts.Add(key, func() *account { return newAccount(key) })
}

// globalPause returns when the latest pause of all the owner's scopes ends, or zero.
func (s *follower) globalPause(owner uint64) time.Time {
	global := s.accounts.Acquire(accountKey{owner: owner, global: true})
	if global == nil {
		return time.Time{}
	}
	defer global.Release()
	global.Value.mu.Lock()
	defer global.Value.mu.Unlock()
	return global.Value.pause.until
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
func (s *follower) routes(req *http.Request) (routes []uint64) {
	var h maphash.Hash
	h.SetSeed(s.seed)
	for segment := range urlpath.Shape(req.URL.Path) {
		if segment != urlpath.ID {
			maphash.WriteComparable(&h, segment)
			routes = append(routes, h.Sum64())
		}
	}
	maphash.WriteComparable(&h, " "+req.Method)
	return append(routes, h.Sum64())
}
