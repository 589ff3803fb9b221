package balance

import (
	"context"
	"net/http"
	"time"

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
	// firstLookupWait is how long requests wait for a name's first addresses. After
	// that they go to the name, as they would without Spread.
	firstLookupWait = 250 * time.Millisecond
)

// lookup is the latest lookup of a source's name.
type lookup struct {
	began   mono.Time // zero before the first
	running bool
	stale   bool          // an address has begun a rest since
	first   chan struct{} // open while the first lookup runs
	waitEnd mono.Time     // when requests stop waiting for that
}

func (l *lookup) due(now mono.Time) bool {
	age := now.Sub(l.began)
	return !l.running && (age >= lookupEvery || l.stale && age >= lookupSoonest)
}

// resolve starts the lookups that are due. Like a dial in net/http, each runs beside
// the request that set it off, so a slow name server holds up no call.
func (g *group) resolve(a *stack.Attempt) {
	now := mono.Now()
	var awaited []lookup
	g.mu.Lock()
	for _, s := range g.sources {
		l := &s.lookup
		if !s.isIP && l.due(now) {
			if l.began == 0 {
				l.first, l.waitEnd = make(chan struct{}), now.Add(firstLookupWait)
			}
			l.began, l.running, l.stale = now, true, false
			go g.lookUp(s, s.direct(a.Req).Clone(context.WithoutCancel(a.Original.Context())))
		}
		if l.first != nil && !s.backup {
			awaited = append(awaited, *l)
		}
	}
	g.mu.Unlock()
	for _, l := range awaited {
		a.Sleep(mono.Until(min(l.waitEnd, a.Deadline)), l.first)
	}
	if awaited != nil {
		a.Waited(now, transport.ReasonLookup, transport.Rule{})
	}
}

// lookUp keeps the last good addresses of s if the lookup fails.
func (g *group) lookUp(s *source, req *http.Request) {
	ctx, cancel := context.WithTimeout(req.Context(), lookupLimit)
	defer cancel()
	pins, err := g.resolver.Pins(req.WithContext(ctx))

	g.mu.Lock()
	defer g.mu.Unlock()
	if err == nil {
		s.spreadOver(pins)
		g.list()
	}
	l := &s.lookup
	if l.first != nil {
		close(l.first)
	}
	l.first, l.running = nil, false
}
