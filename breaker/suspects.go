package breaker

import (
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/resilienthttp/resilienthttp/internal/urlpath"
)

// Past this many failed routes, or plain 500s in a row, the host is taken to be down.
const (
	maxRoutes   = 8
	maxBadItems = 64
)

// suspects remembers what has failed, as hashes, so that no path is kept.
type suspects struct {
	routes, parents routeSet
	lastItem        hash
}

func (s *suspects) add(req *http.Request) {
	s.routes.add(routeOf(req.Method, req.URL.Path))
	s.parents.add(parentOf(req))
	s.lastItem = itemOf(req)
}

// newRoute goes by the parent path once the routes are used up, since those may
// all be one endpoint whose ids are words.
func (s *suspects) newRoute(req *http.Request) bool {
	if s.routes.count < maxRoutes {
		return s.routes.hasRoomFor(routeOf(req.Method, req.URL.Path))
	}
	return s.parents.hasRoomFor(parentOf(req))
}

func (s *suspects) newItem(req *http.Request) bool { return itemOf(req) != s.lastItem }

type routeSet struct {
	members [maxRoutes]hash
	count   int
}

func (s *routeSet) hasRoomFor(route hash) bool {
	return s.count < maxRoutes && !slices.Contains(s.members[:s.count], route)
}

func (s *routeSet) add(route hash) {
	if s.hasRoomFor(route) {
		s.members[s.count] = route
		s.count++
	}
}

// routeOf stands for a method and path, less any segment that holds a digit.
func routeOf(method, urlPath string) hash {
	h := hash(0).add(method)
	for segment := range urlpath.Shape(urlPath) {
		if segment != urlpath.ID {
			h = h.add(segment)
		}
	}
	return h
}

func parentOf(req *http.Request) hash {
	parent, _ := path.Split(strings.TrimSuffix(req.URL.Path, "/"))
	return routeOf(req.Method, parent)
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
