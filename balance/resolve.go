package balance

import (
	"context"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

const (
	// A name is looked up again by the first request after lookupEvery, or after
	// lookupSoonest if one of its addresses has begun a rest.
	lookupEvery   = 10 * time.Second
	lookupSoonest = time.Second
	lookupLimit   = 30 * time.Second
	// listLasts is how long after a lookup its addresses may be used while the next runs. A client that has
	// been idle for longer waits for the new ones, since the old may have passed to other services.
	listLasts = 3 * lookupEvery
	// firstLookupWait is how long requests wait for a name's first addresses. After
	// that they go to the name, as they would without Spread.
	firstLookupWait = 250 * time.Millisecond
)

// lookup is the latest lookup of a source's name.
type lookup struct {
	began    mono.Time // zero before the first
	ended    mono.Time // zero before the first has
	running  bool
	stale    bool          // an address has begun a rest since
	first    chan struct{} // open while a lookup runs and no addresses are known
	waitEnd  mono.Time     // when requests stop waiting for that
	outdated []*endpoint   // set aside meanwhile, and used again if the lookup fails
}

func (l *lookup) due(now mono.Time) bool {
	age := now.Sub(l.began)
	return !l.running && (age >= lookupEvery || l.stale && age >= lookupSoonest)
}

// setAside takes the addresses of s out of use, since they are too old, and has requests wait for the next lookup.
//
// If s has no addresses yet, they wait for firstLookupWait and then go to the name. Otherwise they wait for the
// lookup to end, or for half their time: should it fail, the old addresses come back, whereas the name would lead nowhere.
func (s *source) setAside(now mono.Time) {
	l := &s.lookup
	l.first, l.waitEnd, l.outdated = make(chan struct{}), mono.Never, s.endpoints
	if s.endpoints[0].pin.Addr == "" {
		l.waitEnd = now.Add(firstLookupWait)
	}
	s.spreadOver(nil)
}

// resolve starts the lookups that are due. Like a dial in net/http, each runs beside
// the request that set it off, so a slow name server holds up no call.
func (s *state) resolve(a *stack.Attempt) {
	now := mono.Now()
	var awaited []lookup
	var setAside bool
	s.mu.Lock()
	for _, from := range s.sources {
		l := &from.lookup
		if s.resolver != nil && !from.isIP && from.weight > 0 && l.due(now) {
			if now.Sub(l.ended) > listLasts {
				from.setAside(now)
				setAside = true
			}
			l.began, l.running, l.stale = now, true, false
			go s.lookUp(s.resolver, from, from.direct(a.Req).Clone(context.WithoutCancel(a.Original.Context())))
		}
		if l.first != nil && !from.backup {
			awaited = append(awaited, *l)
		}
	}
	if setAside {
		s.list()
	}
	s.mu.Unlock()
	for _, l := range awaited {
		a.Sleep(mono.Until(min(l.waitEnd, now.Add(a.Deadline.Sub(now)/2))), l.first)
	}
	if awaited != nil {
		a.Waited(now, transport.ReasonLookup, transport.Rule{})
	}
}

// lookUp keeps the last good addresses of from if the lookup fails.
func (s *state) lookUp(resolver dial.Resolver, from *source, req *http.Request) {
	ctx, cancel := context.WithTimeout(req.Context(), lookupLimit)
	defer cancel()
	pins, err := resolver.Pins(req.WithContext(ctx))

	s.mu.Lock()
	defer s.mu.Unlock()
	l := &from.lookup
	if l.first != nil {
		close(l.first)
		from.endpoints = l.outdated
	}
	l.first, l.outdated, l.running, l.ended = nil, nil, false, mono.Now()
	if err == nil {
		from.spreadOver(pins)
	}
	s.list()
}
