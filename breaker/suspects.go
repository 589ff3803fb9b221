package breaker

import (
	"cmp"
	"hash/maphash"
	"iter"
	"net/http"
	"strings"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/mono"
)

const (
	// Requests under a condemned node are expected to fail. A path is condemned when
	// condemningChildren different children have failed, and a whole URL when it has failed condemningFailures times.
	condemningChildren = 16
	condemningFailures = 5

	// Failures that need more nodes than this condemn the whole host.
	maxSuspects = 512
	maxDepth    = 12

	root uint64 = 0 // the keys of all other nodes are odd
)

// seed is read and never written.
var seed = maphash.MakeSeed()

// suspects is the tree of the requests that have failed: method, Host, each segment
// of the path, and query. If /objects/1 keeps failing, only that URL is condemned.
// If 16 different objects have failed, all of /objects is. No guess is needed at which
// segments are ids, and since each node is a hash, no URL is kept.
type suspects struct{ nodes map[uint64]*suspect }

// suspect is a node of that tree.
type suspect struct {
	children, failures int
	probed             mono.Time // when a request under this node last went as a probe, or else was first refused
	lines              lines     // of the waiting calls under this node
}

func (s *suspects) add(req *http.Request, status int) {
	if s.nodes == nil {
		s.nodes = map[uint64]*suspect{root: {}}
	}
	if s.condemned(req) != nil {
		return
	}
	parent := s.nodes[root]
	for node := range branch(req) {
		if s.nodes[node] == nil {
			s.nodes[node] = new(suspect)
			parent.children++
		}
		parent = s.nodes[node]
	}
	if status == http.StatusInternalServerError && body.Present(req) { // the fault may lie in that body, so it counts as a child of the URL
		parent.children++
	} else {
		parent.failures++
	}
}

// condemned returns the condemned node that req lies under, or nil.
func (s *suspects) condemned(req *http.Request) *suspect {
	if len(s.nodes) > maxSuspects {
		return s.nodes[root]
	}
	for node := range branch(req) {
		if n := s.nodes[node]; n == nil || n.children >= condemningChildren || n.failures >= condemningFailures {
			return n
		}
	}
	return nil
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
