package breaker

import (
	"cmp"
	"hash/maphash"
	"iter"
	"net/http"
	"strings"

	"github.com/resilienthttp/resilienthttp/internal/body"
)

const (
	// A node is condemned when so many different children have failed, and a whole URL
	// when it has failed so many times.
	condemningChildren = 16
	condemningFailures = 5

	// Failures that need more nodes than this condemn the whole host.
	maxSuspects = 512
	maxDepth    = 12
)

// seed is read and never written.
var seed = maphash.MakeSeed()

// suspects is the tree of the requests that have failed: method, Host, each segment
// of the path, and query. If /objects/1 keeps failing, only that URL is condemned.
// If 16 different objects have failed, all of /objects is. No guess is needed at which
// segments are ids, and since each node is a hash, no URL is kept.
type suspects struct{ nodes map[uint64]suspect }

type suspect struct{ children, failures int }

func (s *suspects) add(req *http.Request, status int) {
	if s.nodes == nil {
		s.nodes = map[uint64]suspect{}
	}
	if s.condemn(req) {
		return
	}
	var parent uint64
	for node := range branch(req) {
		if _, known := s.nodes[node]; !known {
			s.nodes[node], s.nodes[parent] = suspect{}, suspect{s.nodes[parent].children + 1, 0}
		}
		parent = node
	}
	leaf := s.nodes[parent]
	if status == http.StatusInternalServerError && body.Present(req) { // which may speak of that body alone
		leaf.children++
	} else {
		leaf.failures++
	}
	s.nodes[parent] = leaf
}

// condemn reports whether req lies under a node that is condemned.
func (s *suspects) condemn(req *http.Request) bool {
	if len(s.nodes) >= maxSuspects {
		return true
	}
	for node := range branch(req) {
		n, known := s.nodes[node]
		if condemned := n.children >= condemningChildren || n.failures >= condemningFailures; condemned || !known {
			return condemned
		}
	}
	return false
}

// branch yields the nodes from the top of the tree down to req's whole URL.
func branch(req *http.Request) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		var node uint64
		down := func(name string) bool {
			node = node*31 + maphash.String(seed, name) | 1
			return yield(node)
		}
		if !down(cmp.Or(req.Method, http.MethodGet)) || !down(cmp.Or(req.Host, req.URL.Host)) {
			return
		}
		rest := strings.Trim(req.URL.Path, "/")
		for depth := 0; rest != "" && depth < maxDepth; depth++ {
			var segment string
			if segment, rest, _ = strings.Cut(rest, "/"); !down(segment) {
				return
			}
		}
		down(rest + "?" + req.URL.RawQuery)
	}
}
