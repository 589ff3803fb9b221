package limiter

import (
	"hash/maphash"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter/internal/quota"
)

const (
	// generation is how many of the latest accounts, or routes, are sure to be
	// kept. Twice as many may be.
	generation = 2048
	// routeDepth is how many segments of a path can tell its route.
	routeDepth = 6
)

// accounts keeps the quotas of one host apart, by their owner and by the scope
// that the server puts a route in. It holds hashes, and no credential or path.
type accounts struct {
	host *stack.Host
	key  func(*http.Request) string // nil for the credential
	seed maphash.Seed

	mu     sync.Mutex
	all    recent[[2]uint64, *account] // by owner and scope
	scopes recent[uint64, uint64]      // by route
}

// ownerOf stands for whose quota req spends.
func (t *accounts) ownerOf(req *http.Request) (sum uint64) {
	if t.key != nil {
		return maphash.String(t.seed, t.key(req))
	}
	add := func(name, value string) { sum += maphash.Comparable(t.seed, [2]string{name, strings.TrimSpace(value)}) }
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

func isCredential(name string) bool {
	switch name[strings.LastIndexByte(name, '-')+1:] {
	case "Authorization", "Auth", "Cookie", "Key", "Apikey", "Token", "Secret", "Account", "Organization", "Project", "Tenant":
		return !strings.Contains(name, "Idempotency")
	}
	return strings.HasSuffix(name, "Tenant-Id") || strings.HasSuffix(name, "Client-Id")
}

// find returns the account that req is expected to spend from: that of the most
// similar route that is known.
func (t *accounts) find(owner uint64, req *http.Request) *account {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.scopes.young) > 0 {
		for _, route := range slices.Backward(t.routes(req)) {
			if scope, ok := t.scopes.get(route); ok {
				return t.open(owner, scope)
			}
		}
	}
	return t.open(owner, 0)
}

// learn returns the account that a response says req has spent from, or nil if it does not say.
func (t *accounts) learn(owner uint64, req *http.Request, h http.Header) *account {
	name := quota.Scope(h)
	if name == "" {
		return nil
	}
	scope := maphash.String(t.seed, name)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, route := range t.routes(req) {
		t.scopes.put(route, scope)
	}
	return t.open(owner, scope)
}

func (t *accounts) open(owner, scope uint64) *account {
	a, ok := t.all.get([2]uint64{owner, scope})
	if !ok {
		a = newAccount(t.host)
		t.all.put([2]uint64{owner, scope}, a)
	}
	return a
}

// routes returns ever closer descriptions of req: each start of its path, less
// any segment that holds a digit, and then the whole with the method.
func (t *accounts) routes(req *http.Request) (routes []uint64) {
	var h maphash.Hash
	h.SetSeed(t.seed)
	for segment := range strings.SplitSeq(req.URL.Path, "/") {
		if segment != "" && len(routes) < routeDepth && !strings.ContainsAny(segment, "0123456789") {
			maphash.WriteComparable(&h, segment)
			routes = append(routes, h.Sum64())
		}
	}
	maphash.WriteComparable(&h, " "+req.Method)
	return append(routes, h.Sum64())
}

// recent is a map that forgets the keys that have long been unused.
type recent[K comparable, V any] struct{ young, old map[K]V }

func (r *recent[K, V]) get(key K) (V, bool) {
	value, ok := r.young[key]
	if !ok {
		if value, ok = r.old[key]; ok {
			r.put(key, value)
		}
	}
	return value, ok
}

func (r *recent[K, V]) put(key K, value V) {
	if r.young == nil || len(r.young) >= generation {
		r.old, r.young = r.young, map[K]V{}
	}
	r.young[key] = value
}
