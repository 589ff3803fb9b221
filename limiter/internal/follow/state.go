// Package follow paces requests by what the server says of its quotas.
//
// An owner is whoever a request is charged to, usually a set of credentials. A scope
// is a group of routes that the server counts together, such as GitHub's "search".
// An account is the quota of one owner in one scope, and has an allowance for each
// of the server's limits, such as requests a minute and tokens a day.
package follow

import (
	"hash/maphash"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/quota"
	"github.com/resilienthttp/resilienthttp/internal/urlpath"
)

// State is one host's part of a [Table]. Each host hashes with a seed of its own,
// which keeps its entries apart from those of other hosts.
type State struct {
	seed   maphash.Seed
	table  *Table
	scoped atomic.Bool // the host has named a scope
	cold   coldStart
}

// scope is a group of routes. The zero scope is for routes of which the server has named none.
type scope struct {
	name        uint64
	perResource bool
}

// NewState returns a State that knows of no quota, and keeps what it learns in table.
func NewState(table *Table) *State {
	return &State{seed: maphash.MakeSeed(), table: table, cold: coldStart{ended: make(chan struct{})}}
}

// expectedAccount acquires the account that req is likely to be charged to: the
// owner's account in the scope of the most similar known route.
func (s *State) expectedAccount(owner uint64, req *http.Request) *account {
	var in scope
	if s.scoped.Load() {
		in = s.table.scopeOf(s.routes(req))
	}
	return s.acquire(owner, in, req)
}

// namedAccount acquires the account that req was charged to, or returns nil if the
// response header h names no scope. It remembers the scope for similar routes.
func (s *State) namedAccount(owner uint64, req *http.Request, h http.Header) *account {
	name, perResource := quota.Scope(h)
	if name == "" {
		return nil
	}
	in := scope{maphash.String(s.seed, name), perResource}
	s.table.setScope(s.routes(req), in)
	s.scoped.Store(true)
	return s.acquire(owner, in, req)
}

func (s *State) acquire(owner uint64, in scope, req *http.Request) *account {
	key := accountKey{owner: owner, scope: in.name}
	if in.perResource {
		key.resource = maphash.String(s.seed, topResource(req.URL.Path))
	}
	return s.table.acquire(key)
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
func (s *State) routes(req *http.Request) (routes []uint64) {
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
