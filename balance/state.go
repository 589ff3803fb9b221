package balance

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"

	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// state is one host's endpoints and their health, and the package's [stack.Balancer].
// Each attempt goes by the endpoints of the latest Config, whenever its call began.
type state struct {
	mu       sync.Mutex    // guards every source and endpoint too
	resolver dial.Resolver // nil unless names are spread
	sources  []*source     // none if the host is not balanced
	weighted bool          // some source has been given a weight above 0

	// These leave out the endpoints that are drained.
	endpoints       []*endpoint // by weight
	resting         []*endpoint // backups last
	primary, backup *pool       // nil while there have been no endpoints

	picks     int          // attempts so far
	point     float64      // of the latest draw
	answering [2]*endpoint // the last two different endpoints that gave a good answer, the latest first
	lastRead  mono.Time    // when a request last came that is safe to probe with
}

// source is one listed URL, with an endpoint for each address that it is spread over, or else just one.
type source struct {
	location
	state     *state
	backup    bool
	weight    int
	endpoints []*endpoint
	lookup    lookup
	proxy     forwardProxy
}

func init() { stack.Provide(func() stack.Balancer[Config] { return newState() }) }

func newState() *state { return &state{point: rand.Float64()} }

// Configure makes the endpoints those of cfg, which must be valid. Any that were there before keep their health.
func (s *state) Configure(cfg Config, base http.RoundTripper) {
	var resolver dial.Resolver
	if cfg.Spread {
		resolver = stack.ResolverOf(base)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	before, sameSpread := map[string]*source{}, (s.resolver == nil) == (resolver == nil)
	for _, old := range s.sources {
		before[old.id] = old
	}
	weights, listed := cfg.weights(), map[string]bool{}
	s.sources, s.resolver = nil, resolver
	s.weighted = slices.ContainsFunc(slices.Collect(maps.Values(weights)), func(weight int) bool { return weight > 0 })

	primaries := cfg.Endpoints
	if len(primaries) == 0 && (len(cfg.Backup) > 0 || resolver != nil) {
		primaries = []string{""} // the request's own host
	}
	for i, text := range slices.Concat(primaries, cfg.Backup) {
		l, _ := parse(text) // it has been validated, or gives the zero location
		if listed[l.id] {
			continue
		}
		listed[l.id] = true
		from, backup := before[l.id], i >= len(primaries)
		if from == nil || from.location != l || from.backup != backup || !sameSpread {
			from = &source{location: l, state: s, backup: backup}
			from.spreadOver(nil)
		}
		from.weight = 1
		if weight, given := weights[l.id]; given {
			from.weight = weight
		}
		s.sources = append(s.sources, from)
	}
	if len(before)+len(s.sources) > 0 {
		s.list()
	}
}

// list works out the endpoints and pools, after a change of the sources or their addresses.
func (s *state) list() {
	s.endpoints = nil
	for _, from := range s.sources {
		for _, e := range from.endpoints {
			if e.weight = float64(from.weight); s.weighted {
				e.weight /= float64(len(from.endpoints))
			}
			if e.weight > 0 {
				e.bit, s.endpoints = stack.Endpoint(len(s.endpoints)), append(s.endpoints, e)
			}
		}
	}
	slices.SortStableFunc(s.endpoints, func(a, b *endpoint) int { return cmp.Compare(a.weight, b.weight) })
	s.primary = new(newPool(s.endpoints, func(e *endpoint) bool { return !e.source.backup }))
	s.backup = new(newPool(s.endpoints, func(e *endpoint) bool { return e.source.backup }))
	s.listResting()
}

func (s *state) listResting() {
	s.resting = slices.DeleteFunc(slices.Concat(s.primary.members, s.backup.members), func(e *endpoint) bool { return !e.resting })
}

// spreadOver gives s an endpoint for each pin. Requests in flight to one that is dropped end as usual.
func (s *source) spreadOver(pins []dial.Pin) {
	if len(pins) == 0 {
		pins = []dial.Pin{{}}
	}
	before := s.endpoints
	s.endpoints = make([]*endpoint, len(pins))
	for i, pin := range pins {
		if j := slices.IndexFunc(before, func(e *endpoint) bool { return e.pin == pin }); j >= 0 {
			s.endpoints[i] = before[j]
		} else {
			e := &endpoint{source: s, pin: pin}
			if len(pins) > 1 { // a name's only address stands for the name, and keeps its label and keys when it moves
				e.label = pin.Addr
			}
			e.seed = stableHash(s.id + " " + e.label)
			s.endpoints[i] = e
		}
	}
}

// Status returns a snapshot of the endpoints of the host with the given name.
func (s *state) Status(host string) (all []transport.EndpointStatus) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, from := range s.sources {
		for _, e := range from.endpoints {
			all = append(all, transport.EndpointStatus{
				Endpoint: e.name(host), Backup: from.backup, Drained: from.weight == 0, Resting: e.resting && from.weight > 0, Failing: e.streak > 0,
				InFlight: e.inFlight, Attempts: e.attempts, Failures: e.failures, Answers: e.answers, AnswerTime: e.answerTime,
			})
		}
	}
	return all
}
