package sim

import (
	"math"
	"math/rand/v2"
	"time"
)

// A WorldKind is a family of drawn worlds.
type WorldKind string

// The kinds of drawn world.
const (
	// Ordinary is one program that calls a few routes of one host.
	Ordinary WorldKind = "ordinary"
	// Tenants is a program that calls for several tenants, of which one has broken
	// paths or floods the host.
	Tenants WorldKind = "tenants"
	// Nested is a program whose calls cannot end until further calls to the same host have.
	Nested WorldKind = "nested"
	// LongPolls is a program that keeps many long polls open beside its ordinary calls.
	LongPolls WorldKind = "long polls"
	// Fleet is 100 processes, each with its own client, on one overloaded host.
	Fleet WorldKind = "100 processes"
	// Replicas is an ordinary program whose host has several replicas. A fault strikes one of them, or all.
	Replicas WorldKind = "replicas"
)

// WorldKinds returns every kind.
func WorldKinds() []WorldKind {
	return []WorldKind{Ordinary, Tenants, Nested, LongPolls, Fleet, Replicas}
}

// Draw returns the world of a seed, which must not be negative. The last digit
// sets the kind: 1 to 5 are Tenants, Nested, LongPolls, Fleet and Replicas, and the
// rest are Ordinary. So any ten seeds in a row hold every kind.
func Draw(seed int) DrawnWorld {
	l := lottery{rand.New(rand.NewPCG(uint64(seed), 0))}
	d := DrawnWorld{Seed: seed, processes: 1, urls: oneOf(l, numberInPath, numberInPath, wordInPath, numberInQuery, notInURL)}
	switch seed % 10 {
	case 1:
		d.drawTenants(l)
	case 2:
		d.drawNested(l)
	case 3:
		d.drawLongPolls(l)
	case 4:
		d.drawFleet(l)
	case 5:
		d.drawReplicas(l)
	default:
		d.drawOrdinary(l)
	}
	return d
}

// DrawRange returns the worlds of n seeds in a row.
func DrawRange(first, n int) []DrawnWorld {
	worlds := make([]DrawnWorld, n)
	for i := range worlds {
		worlds[i] = Draw(first + i)
	}
	return worlds
}

// populate gives the world its first crowd and a server to suit it, with no trouble.
func (d *DrawnWorld) populate(l lottery, c crowd, span time.Duration) {
	c.deadline = l.deadline(c.longestLatency())
	c = l.paced(c, span)
	d.span, d.crowds, d.server = c.over, []crowd{c}, l.server(c)
}

// span draws how long a world lasts: long enough for several of its slowest calls in a row.
func (l lottery) span(c crowd) time.Duration {
	return max(l.duration(20*second, 2*time.Minute), 8*c.longestLatency())
}

func (d *DrawnWorld) drawOrdinary(l lottery) {
	d.Kind = Ordinary
	c := crowd{routes: l.routes(5*ms, 3*second, 15*second), calls: l.count(600, 8000)}
	d.populate(l, c, l.span(c))
	d.server.trouble = l.trouble(d.span, c.routes)
}

func (d *DrawnWorld) drawReplicas(l lottery) {
	d.drawOrdinary(l)
	d.Kind, d.replicas, d.strikesAll = Replicas, l.count(2, 12), l.chance(1.0/3)
	d.server.workers = (d.server.workers + d.replicas - 1) / d.replicas
}

// badTenant is the prefix of the paths of the tenant that is broken or floods.
const badTenant = "/acme"

func (d *DrawnWorld) drawTenants(l lottery) {
	d.Kind = Tenants
	routes := l.routes(10*ms, 2*second, 5*second)
	routes = routes[:min(len(routes), 2)]
	bad := ofTenant(badTenant, l.number(0.5, 10), routes) // from a small tenant to one with most of the calls
	c := crowd{routes: bad, calls: l.count(600, 3000)}
	for _, tenant := range []string{"/birch", "/cobalt", "/dune", "/ember"}[:2+l.IntN(3)] {
		c.routes = append(c.routes, ofTenant(tenant, 1, routes)...)
	}
	d.populate(l, c, l.span(c))
	if l.chance(0.5) {
		d.server.trouble = l.breakage(d.span, badTenant)
		return
	}
	// The flood is 1 to 2 times all the other calls, in a twentieth to a third of the time.
	d.crowds = append(d.crowds, crowd{
		routes: bad, calls: l.count(c.calls, 2*c.calls), deadline: d.crowds[0].deadline,
		pace: openPace, from: scale(d.span, l.number(0.15, 0.4)), over: scale(d.span, l.number(0.05, 0.33)),
	})
}

// ofTenant returns a tenant's own copy of the routes.
func ofTenant(prefix string, weight float64, routes []route) (own []route) {
	for _, r := range routes {
		r.path, r.weight = prefix+r.path, weight*r.weight
		own = append(own, r)
	}
	return own
}

func (d *DrawnWorld) drawNested(l lottery) {
	d.Kind = Nested
	c := crowd{routes: l.routes(20*ms, second, 3*second), inner: 1 + l.IntN(3)}
	c.calls = l.count(2500, 6000) / (1 + c.inner)
	c.nesting, c.outer = holdingBody, route{verb: plainGet, path: "/exports", streamed: true}
	if l.chance(0.5) {
		c.nesting, c.outer = calledBack, route{verb: oneOf(l, plainGet, keylessPost, keyedPost), path: "/workflows"}
	}
	c.outer.latency = l.duration(20*ms, second)
	// Nesting is a danger when the outer calls alone can fill a limit on calls in
	// flight, so that number is drawn, and the span follows from it.
	inFlight := l.number(20, 400)
	d.populate(l, c, scale(c.meanLatency(), float64(c.calls)/inFlight))
	if l.chance(0.5) {
		d.server.trouble = l.trouble(d.span, c.routes)
	}
}

// pollPath is the route of the long polls.
const pollPath = "/events"

func (d *DrawnWorld) drawLongPolls(l lottery) {
	d.Kind = LongPolls
	const rounds = 4 // polls by each watcher
	held := l.duration(10*second, time.Minute).Round(second)
	quick := crowd{routes: l.routes(5*ms, 200*ms, second), calls: l.count(1000, 4000)}
	d.populate(l, quick, rounds*held)
	watchers := l.count(20, 500)
	d.crowds = append(d.crowds, crowd{
		routes: []route{{verb: plainGet, path: pollPath, latency: held, weight: 1, longPoll: true, saysWait: l.chance(0.5)}},
		calls:  rounds * watchers, deadline: oneOf(l, 0, held+10*second),
		pace: loopPace, size: watchers, rest: l.duration(10*ms, second),
	})
	if l.chance(0.5) {
		d.server.trouble = l.trouble(d.span, quick.routes)
	}
}

// drawFleet draws a host that copes until it slows down, and is then offered 1.3
// to 4 times what it can serve. Each process sees only a few calls a second.
func (d *DrawnWorld) drawFleet(l lottery) {
	d.Kind, d.processes, d.span = Fleet, 100, l.duration(30*second, time.Minute)
	c := crowd{routes: l.routes(30*ms, 200*ms, 400*ms), calls: l.count(5000, 8000), pace: openPace, over: d.span}
	d.server = l.server(c)
	d.server.capacity = oneOf(l, queueing, backlogged, shedding, shedding) // quick 503s are what invite retries
	d.server.workers = int(math.Ceil(c.inFlight() * l.number(1.4, 2.5)))

	slowdown := l.number(1.3, 4) * float64(d.server.workers) / c.inFlight()
	d.server.trouble = trouble{from: d.span / 4, to: d.span * 3 / 4, slowdown: slowdown}
	// A slowed answer is in time, unless it has to queue for long.
	c.deadline = scale(c.longestLatency(), slowdown*l.number(1.5, 4))
	d.crowds = []crowd{c}
}
