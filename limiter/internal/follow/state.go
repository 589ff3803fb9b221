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
	"slices"
	"sync"

	"github.com/resilienthttp/resilienthttp/internal/urlpath"
	"github.com/resilienthttp/resilienthttp/limiter/internal/quota"
)

// routeDepth is how many segments of a path can tell its route.
const routeDepth = 6

// State is the accounts of one host. It holds hashes, and no credential or path.
type State struct {
	seed maphash.Seed

	mu       sync.Mutex
	accounts recent[accountKey, *account]
	scopes   recent[uint64, uint64] // by route
}

// accountKey has a scope of 0 where the server has named none.
type accountKey struct{ owner, scope uint64 }

// NewState returns a State that knows of no quota.
func NewState() *State { return &State{seed: maphash.MakeSeed()} }

// expectedAccount returns the account that req is likely to be charged to: the
// owner's account in the scope of the most similar known route.
func (s *State) expectedAccount(owner uint64, req *http.Request) *account {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.scopes.young) > 0 {
		for _, route := range slices.Backward(s.routes(req)) {
			if scope, ok := s.scopes.get(route); ok {
				return s.account(accountKey{owner, scope})
			}
		}
	}
	return s.account(accountKey{owner, 0})
}

// namedAccount returns the account that req was charged to, or nil if the response
// header h names no scope. It remembers the scope for similar routes.
func (s *State) namedAccount(owner uint64, req *http.Request, h http.Header) *account {
	name := quota.Scope(h)
	if name == "" {
		return nil
	}
	scope := maphash.String(s.seed, name)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, route := range s.routes(req) {
		s.scopes.put(route, scope)
	}
	return s.account(accountKey{owner, scope})
}

// account finds or adds an account. The lock must be held.
func (s *State) account(key accountKey) *account {
	a, ok := s.accounts.get(key)
	if !ok {
		a = newAccount()
		s.accounts.put(key, a)
	}
	return a
}

// routes returns hashes of ever closer descriptions of req. A path segment with a
// digit is taken for an id and left out, so GET /repos/42/labels gives "repos",
// "repos labels" and "repos labels GET".
func (s *State) routes(req *http.Request) (routes []uint64) {
	var h maphash.Hash
	h.SetSeed(s.seed)
	for segment := range urlpath.Shape(req.URL.Path) {
		if segment != urlpath.ID && len(routes) < routeDepth {
			maphash.WriteComparable(&h, segment)
			routes = append(routes, h.Sum64())
		}
	}
	maphash.WriteComparable(&h, " "+req.Method)
	return append(routes, h.Sum64())
}
