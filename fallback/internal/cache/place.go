package cache

import (
	"hash/maphash"
	"iter"
	"strings"

	"github.com/resilienthttp/resilienthttp/internal/urlpath"
)

// maxDepth is how many segments of a path are told apart. Deeper paths that begin
// alike lose their entries together, which bounds the work for any one path.
const maxDepth = 16

// Place is a path on a host, as a Store knows it.
type Place struct {
	shard *shard
	host  uint64
	path  string // with no trailing slash, so "" is the root
}

// Place returns the place of path on a host. Trailing slashes make no difference.
func (s *Store) Place(host string, port uint16, path string) Place {
	id := maphash.String(s.seed, host) + uint64(port)
	return Place{shard: &s.shards[id%shardCount], host: id}.At(path)
}

// At returns the place of another path on the same host.
func (p Place) At(path string) Place {
	if strings.Count(path, "/") > maxDepth {
		end := 0
		for range maxDepth + 1 {
			end += strings.IndexByte(path[end:], '/') + 1
		}
		path = path[:end]
	}
	p.path = strings.TrimRight(path, "/")
	return p
}

// HasEntries reports whether anything is stored at p, for any query or caller.
func (p Place) HasEntries() bool {
	s := p.shard
	if s.entries.Load() == 0 {
		return false
	}
	tag := p.tagAt(p.path)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byTag[tag].first != nil
}

// Outdate drops the entries at p and at the paths above it, and if below is set
// those under it too. It overtakes the fetches of those paths.
func (p Place) Outdate(below bool) {
	s := p.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range s.fetches {
		for f := range s.fetches[i].all() {
			if at := f.place; at.host == p.host && (urlpath.Within(p.path, at.path) || below && urlpath.Within(at.path, p.path)) {
				f.stop(ErrOvertaken)
			}
		}
	}
	if len(s.byKey) == 0 {
		return
	}
	s.removeTagged(p.tagAt(p.path))
	for parent := range p.parents() {
		s.removeTagged(p.tagAt(parent))
	}
	if below {
		s.removeTagged(p.tagUnder(p.path))
	}
}

// parents yields the paths above p: for /users/7/keys, "", /users and /users/7.
func (p Place) parents() iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := range len(p.path) {
			if p.path[i] == '/' && !yield(p.path[:i]) {
				return
			}
		}
	}
}

// A tag names a group of entries that are dropped together: those at one path, or
// those under it. It is a hash, so that no path is kept.
type tag uint64

func (p Place) tagAt(path string) tag {
	return tag(31*p.host + maphash.String(p.shard.store.seed, path))
}

func (p Place) tagUnder(path string) tag { return ^p.tagAt(path) }

// tagCount returns how many tags an entry at p has.
func (p Place) tagCount() int { return 1 + strings.Count(p.path, "/") }
