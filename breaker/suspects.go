package breaker

import (
	"net/http"
	"slices"
	"strings"
)

// Past this many failed routes, or plain 500s in a row, the host is taken to be down.
const (
	maxRoutes   = 8
	maxBadItems = 64
)

// suspects remembers what has failed, as hashes, so that no path is kept.
type suspects struct {
	routes   [maxRoutes]hash
	count    int
	lastItem hash
}

func (s *suspects) add(req *http.Request) {
	if s.newRoute(req) {
		s.routes[s.count] = routeOf(req)
		s.count++
	}
	s.lastItem = itemOf(req)
}

func (s *suspects) newRoute(req *http.Request) bool {
	return s.count < maxRoutes && !slices.Contains(s.routes[:s.count], routeOf(req))
}

func (s *suspects) newItem(req *http.Request) bool { return itemOf(req) != s.lastItem }

// routeOf stands for the method and path, less any segment that holds a digit.
func routeOf(req *http.Request) hash {
	h := hash(0).add(req.Method)
	for segment := range strings.SplitSeq(req.URL.Path, "/") {
		if segment != "" && !strings.ContainsFunc(segment, func(r rune) bool { return '0' <= r && r <= '9' }) {
			h = h.add(segment)
		}
	}
	return h
}

func itemOf(req *http.Request) hash {
	return hash(0).add(req.Method).add(req.URL.Path).add(req.URL.RawQuery)
}

// hash needs no strength: a clash only makes a call wait for the next probe.
type hash uint32

func (h hash) add(s string) hash {
	for i := range len(s) {
		h = h*31 + hash(s[i])
	}
	return h*31 + '/'
}
