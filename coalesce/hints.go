package coalesce

import (
	"strings"

	"github.com/resilienthttp/resilienthttp/transport"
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
	maxHints = 1024 // how many of a host's hints are kept
	maxVary  = 256  // the most bytes of a Vary that a hint keeps
)

// hintFor returns the hint for p, which counts as a use. It needs the lock.
func (s *state) hintFor(p page) hint {
	e := s.hints.Acquire(p)
	if e == nil {
		return hint{}
	}
	defer e.Release()
	return e.Value
}

// remember makes h the hint for the flight's page. A Vary that has mattered stays, and is brought
// up to date. It does nothing after a failure, since an error page says nothing of the real one.
func (f *flight) remember(h hint) {
	if f.result.Class != transport.Success {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	known := f.hintFor(f.key.page)
	if known.vary != "" {
		h.vary = f.vary()
	}
	if h != known { // so a page that has always been shared takes no room
		e := f.hints.Add(f.key.page, func() hint { return h })
		e.Value = h
		e.Release()
	}
}

// vary returns the response's Vary, as a hint keeps it.
func (f *flight) vary() string {
	vary := strings.Join(f.result.Resp.Header["Vary"], ",")
	return strings.Clone(vary[:min(len(vary), maxVary)])
}
