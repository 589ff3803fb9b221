package balance

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// A failed probe costs a read only a retry, but a write its call. So a write probes only if no
// read has come for longestRest. At an endpoint that hangs, a probe costs a read its call too.
// A probe that is so costly must be overdue: by longestRest, or by costlyProbeDelay once
// costlyProbeGap attempts have gone to other endpoints.
const (
	costlyProbeDelay = time.Second
	costlyProbeGap   = 100
)

const (
	// mostCompared is how many endpoints of one weight are compared, to find the least busy.
	mostCompared = 8
	// mostDraws is how often a pick draws before it looks at every endpoint.
	mostDraws = 4
	// After refusalsKnown refusals of one kind of request in a row, an endpoint is passed
	// over for that kind: for a second, and a second more after each further refusal, up to longestRest.
	refusalsKnown = 3
)

// ticket is one attempt's use of an endpoint.
type ticket struct {
	endpoint *endpoint
	bit      stack.Endpoints
	began    mono.Time
	probe    bool // the endpoint was resting
}

// An endpoint's rank is the sum of what speaks against it. The lowest rank is used.
const (
	rankStalled = 1 << iota
	rankBackup
	rankResting
	rankTried
)

func (e *endpoint) rank(tried stack.Endpoints, now mono.Time) (rank int) {
	// An endpoint with seven streams open and one answer late has not gone quiet, and the others may have no room for its share.
	if e.stalled(now) && e.inFlight >= int(e.bodies.Load()) {
		rank += rankStalled
	}
	if e.source.backup {
		rank += rankBackup
	}
	if e.resting {
		rank += rankResting
	}
	if tried&e.bit != 0 {
		rank += rankTried
	}
	return rank
}

// pick chooses where the attempt a goes. Key is the hash of its affinity key, or 0. It reports false if the host is not balanced.
func (s *state) pick(a *stack.Attempt, key uint64) (_ ticket, ok bool) {
	now := mono.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.endpoints) == 0 {
		return ticket{}, false
	}
	s.picks++
	if a.OnlyReads {
		s.lastRead = now
	}

	e, _ := a.Prefers.(*endpoint) // it may be resting: the cut that a download resumes from is enough to rest it
	switch {
	case e != nil && a.Tried == 0 && slices.Contains(s.endpoints, e):
	case key != 0:
		e = s.byKey(a, key, now)
	default:
		e = s.byLoad(a, now)
	}
	if s.mayProbe(a, e, now) {
		e.restEnd = now.Add(longestRest) // so no other probe goes while this probe is in flight
	}
	e.lastPick = s.picks
	e.begin(now, a.Expected.Usual)
	return ticket{endpoint: e, bit: e.bit, began: now, probe: e.resting}, true
}

// byKey returns the key's favourite among the endpoints that are well. So only its own keys probe an endpoint that rests.
// One that has merely stalled keeps its keys, since a single slow request is enough for that.
func (s *state) byKey(a *stack.Attempt, key uint64, now mono.Time) *endpoint {
	usable := func(e *endpoint) bool { return a.Tried&e.bit == 0 && (!e.resting || s.mayProbe(a, e, now)) }
	for _, tier := range [...]*pool{s.primary, s.backup} {
		if e := tier.favourite(key, usable); e != nil {
			return e
		}
	}
	best, _ := s.bestRanked(a, now)
	return best.favourite(key, func(*endpoint) bool { return true })
}

// byLoad returns an endpoint that is due a probe, or else draws one from those of the best rank.
func (s *state) byLoad(a *stack.Attempt, now mono.Time) (e *endpoint) {
	// Steps of the golden ratio cover the weights more evenly than random draws, and fall in step with no pattern of calls.
	_, s.point = math.Modf(s.point + math.Phi)
	point := s.point
	for draws := 0; e == nil && draws < mostDraws && len(s.primary.members) > 0; draws++ {
		e, point = leastBusy(s.primary, point, 0, a, now), rand.Float64()
	}
	var rank int
	if e == nil {
		var best pool
		best, rank = s.bestRanked(a, now)
		e = leastBusy(&best, point, rank, a, now)
	}
	for _, resting := range s.resting {
		if needed := !resting.source.backup || rank >= rankBackup; needed && s.mayProbe(a, resting, now) {
			return resting
		}
	}
	return e
}

// bestRanked returns the endpoints against which least speaks, and their rank.
func (s *state) bestRanked(a *stack.Attempt, now mono.Time) (best pool, rank int) {
	rank = math.MaxInt
	for _, e := range s.endpoints {
		rank = min(rank, e.rank(a.Tried, now))
	}
	return newPool(s.endpoints, func(e *endpoint) bool { return e.rank(a.Tried, now) == rank }), rank
}

// leastBusy draws the endpoint at a point of the weights of p, and returns nil unless that has the given rank. It then
// returns the least busy of that endpoint and some others of the same weight, so the weights still hold.
//
// An endpoint that refuses quickly is never busy. So one whose last answer to such a request was
// a refusal gets no more than its own draws, and loses those too once it is known to refuse.
func leastBusy(p *pool, point float64, rank int, a *stack.Attempt, now mono.Time) *endpoint {
	first := p.draw(point)
	drawn := p.members[first]
	if drawn.rank(a.Tried, now) != rank {
		return nil
	}
	best, least := drawn, drawn.load()
	if k := drawn.kinds[a.Kind]; now.Sub(k.refused) < min(time.Duration(k.refusals+1-refusalsKnown)*time.Second, longestRest) {
		least = math.MaxInt
	}
	for i, n := 1, len(p.members); i < min(mostCompared, n) && least > 0; i++ {
		e := p.members[(first+i)%n]
		if e.weight == drawn.weight && e.load() < least && e.rank(a.Tried, now) == rank && e.kinds[a.Kind].refusals == 0 {
			best, least = e, e.load()
		}
	}
	return best
}

// mayProbe reports whether e is resting, and a should go there as a probe.
func (s *state) mayProbe(a *stack.Attempt, e *endpoint, now mono.Time) bool {
	overdue, read := now.Sub(e.restEnd), a.OnlyReads
	switch {
	case !e.resting, a.Tried != 0:
		return false
	case read && !e.hung:
		return overdue >= 0
	case !read && now.Sub(s.lastRead) < longestRest:
		return false
	}
	return overdue >= longestRest || overdue >= costlyProbeDelay && s.picks-e.lastPick >= costlyProbeGap
}

// hasUntried reports whether an endpoint outside tried shows no sign of trouble, so that a retry needs no backoff.
func (s *state) hasUntried(tried stack.Endpoints) bool {
	for _, e := range s.endpoints {
		if tried&e.bit == 0 && e.streak == 0 { // a resting endpoint always has a streak
			return true
		}
	}
	return false
}
