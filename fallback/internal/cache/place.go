package cache

import (
	"hash/maphash"
	"strings"

	"github.com/resilienthttp/resilienthttp/internal/urlpath"
	"github.com/resilienthttp/resilienthttp/transport"
)

// maxPath is how many bytes of a path are told apart. Longer paths that begin
// alike lose their entries together, which bounds the work for any one path.
const maxPath = 512

// seed is read and never written.
var seed = maphash.MakeSeed()

// Place is a path on a host, as a Store knows it.
type Place struct {
	host uint64
	path string // with no trailing slash, so "" is the root
}

// PlaceOf returns the place of path on a host. Trailing slashes make no difference.
func PlaceOf(host string, port uint16, path string) Place {
	return Place{host: maphash.String(seed, host) + uint64(port)}.At(path)
}

// At returns the place of another path on the same host.
func (p Place) At(path string) Place {
	return Place{p.host, strings.TrimRight(path[:min(len(path), maxPath)], "/")}
}

func (p Place) parent() Place { return p.At(p.path[:strings.LastIndexByte(p.path, '/')+1]) }

func (p Place) hash() uint64 { return 31*p.host + maphash.String(seed, p.path) }

// dir is a place that has entries at it or below it. A host's dirs form a tree.
type dir struct {
	hash     uint64 // in place of the path, which is not kept
	nodes    list[node]
	children list[dir]
	parent   *dir // nil for the root
	inParent link[dir]
}

// dirAt returns the dir of p, and makes it if there is none.
func (s *Store) dirAt(p Place) *dir {
	hash := p.hash()
	d := s.dirs[hash]
	if d == nil {
		d = &dir{hash: hash}
		if p.path != "" {
			d.parent = s.dirAt(p.parent())
			d.parent.children.push(&d.inParent, d)
		}
		s.dirs[hash] = d
	}
	return d
}

// prune forgets d if it is empty, and then likewise its parent.
func (s *Store) prune(d *dir) {
	for ; d != nil && d.nodes.first == nil && d.children.first == nil; d = d.parent {
		delete(s.dirs, d.hash)
		if d.parent != nil {
			d.parent.children.remove(&d.inParent)
		}
	}
}

// Outdate drops the entries at p and at the paths above it, and if below is set
// those under it too. It overtakes the fetches of those paths.
func (s *Store) Outdate(p Place, below bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, fetches := range s.fetchesOn(p.host) {
		for f := range fetches.all() {
			if f.host == p.host && (urlpath.Within(p.path, f.path) || below && urlpath.Within(f.path, p.path)) {
				f.stop(transport.ReasonSuperseded)
			}
		}
	}
	s.empty(s.dirs[p.hash()], below)
	for p.path != "" {
		p = p.parent()
		s.empty(s.dirs[p.hash()], false)
	}
}

// empty drops the entries of d, which may be nil, and if below is set those under it too.
func (s *Store) empty(d *dir, below bool) {
	if d == nil {
		return
	}
	for n := range d.nodes.all() {
		s.remove(n)
	}
	for below && d.children.first != nil {
		s.empty(d.children.front(), true)
	}
}
