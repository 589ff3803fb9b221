package coalesce

import "hash/maphash"

// hint is what a page's earlier answers say of which calls should wait for each other.
// It never decides whose answer a call gets. The zero hint lets all of them wait.
type hint struct {
	obstacle obstacle
	vary     string // the page's Vary, once two calls have differed in a header that it names
}

// obstacle is why the latest answer for a page could not be shared with any call.
type obstacle uint8

const (
	none      obstacle = iota
	inHeaders          // such as a cookie
	inBody             // reading showed the body to be too large or too slow
)

const (
	maxHints = 1024 // how many of a host's hints are sure to be kept
	maxVary  = 256  // the most bytes of a Vary that a hint keeps
)

// seed is read and never written.
var seed = maphash.MakeSeed()

// hints holds the hints of the pages that were used last, by a hash of the page. A hint
// in use goes into young. When young is full it replaces old, whose hints are forgotten.
type hints struct{ young, old map[uint64]hint }

// get returns the hint for p, which counts as a use.
func (t *hints) get(p page) hint {
	hash := maphash.Comparable(seed, p)
	if h, ok := t.old[hash]; ok {
		t.set(p, h)
	}
	return t.young[hash]
}

// set replaces the hint for p. The zero hint takes no room.
func (t *hints) set(p page, h hint) {
	hash := maphash.Comparable(seed, p)
	delete(t.old, hash)
	delete(t.young, hash)
	if h == (hint{}) {
		return
	}
	if t.young == nil || len(t.young) >= maxHints {
		t.old, t.young = t.young, map[uint64]hint{}
	}
	t.young[hash] = h
}
