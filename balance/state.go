package balance

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/evidence"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/transport"
)

// state is one host's endpoints and their health, and the package's [stack.Balancer].
type state struct {
	mu      sync.Mutex // guards every group, source and endpoint of the host
	picks   int        // attempts so far
	current *group     // nil if the host is not balanced
}

// group is the endpoints under one Config.
type group struct {
	*state
	resolver dial.Resolver // nil unless names are spread
	sources  []*source

	endpoints  []*endpoint  // of all sources
	candidates []int        // room for pick, so that it does not allocate
	answering  [2]*endpoint // the last two different endpoints that gave a good answer, the latest first
	lastRead   mono.Time    // when a request last came that is safe to probe with
}

// source is one listed URL, with an endpoint for each address that it is spread over, or else just one.
type source struct {
	location
	state     *state
	backup    bool
	endpoints []*endpoint
	lookup    lookup
}

func (s *state) configure(cfg Config, resolver dial.Resolver) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(cfg.Endpoints)+len(cfg.Backup) == 0 && resolver == nil {
		s.current = nil
		return
	}
	g := &group{state: s, resolver: resolver}
	var before []*source
	if s.current != nil && (s.current.resolver == nil) == (resolver == nil) {
		before = s.current.sources
	}
	if len(cfg.Endpoints) == 0 {
		g.add(location{}, false, before)
	}
	for i, text := range slices.Concat(cfg.Endpoints, cfg.Backup) {
		l, _ := parse(text) // it has been validated
		g.add(l, i >= len(cfg.Endpoints), before)
	}
	g.list()
	s.current = g
}

// add adds a source, unless it is listed twice. A source that is in before is reused, with its health.
func (g *group) add(l location, backup bool, before []*source) {
	if slices.ContainsFunc(g.sources, func(s *source) bool { return s.location == l }) {
		return
	}
	s := &source{location: l, state: g.state, backup: backup}
	s.spreadOver(nil)
	if i := slices.IndexFunc(before, func(s *source) bool { return s.location == l && s.backup == backup }); i >= 0 {
		s = before[i]
	}
	g.sources = append(g.sources, s)
}

func (g *group) list() {
	g.endpoints = nil
	for _, s := range g.sources {
		g.endpoints = append(g.endpoints, s.endpoints...)
	}
}

// spreadOver gives s an endpoint for each pin. Requests in flight to one that is dropped end as usual.
func (s *source) spreadOver(pins []dial.Pin) {
	if len(pins) == 0 {
		pins = []dial.Pin{{}}
	}
	before := s.endpoints
	s.endpoints = make([]*endpoint, len(pins))
	for i, pin := range pins {
		s.endpoints[i] = &endpoint{source: s, pin: pin, latency: map[*evidence.Kind]time.Duration{}}
		if j := slices.IndexFunc(before, func(e *endpoint) bool { return e.pin == pin }); j >= 0 {
			s.endpoints[i] = before[j]
		}
	}
}

// name returns how e is shown: as its address, its listed URL, or the name of the host.
func (e *endpoint) name(host string) string {
	if e.source.host != "" {
		host = e.source.scheme + "://" + e.source.host
	}
	return cmp.Or(e.pin.Addr, host)
}

// Status returns a snapshot of the endpoints of the host with the given name.
func (s *state) Status(host string) (all []transport.EndpointStatus) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil {
		return nil
	}
	for _, e := range s.current.endpoints {
		all = append(all, transport.EndpointStatus{Endpoint: e.name(host), Backup: e.source.backup, Resting: e.resting, InFlight: e.inFlight})
	}
	return all
}
