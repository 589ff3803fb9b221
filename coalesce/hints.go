package coalesce

import (
	"hash/maphash"

	"github.com/resilienthttp/resilienthttp/internal/recent"
)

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

// hints holds the hints of the pages that were used last, by a hash of the page.
type hints struct{ byPage recent.Map[uint64, hint] }

// get returns the hint for p, which counts as a use.
func (t *hints) get(p page) hint {
	h, _ := t.byPage.Get(maphash.Comparable(seed, p), maxHints)
	return h
}

// set replaces the hint for p. The zero hint takes no room.
func (t *hints) set(p page, h hint) {
	if hash := maphash.Comparable(seed, p); h == (hint{}) {
		t.byPage.Delete(hash)
	} else {
		t.byPage.Put(hash, h, maxHints)
	}
}
