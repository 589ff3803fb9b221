package balance

import (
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

func (e *endpoint) rank(tried bool, now mono.Time) (rank int) {
	if e.stalled(now) {
		rank += rankStalled
	}
	if e.source.backup {
		rank += rankBackup
	}
	if e.resting {
		rank += rankResting
	}
	if tried {
		rank += rankTried
	}
	return rank
}

// pick chooses where the attempt a goes: to the endpoint that its call prefers, to one that is due
// a probe, or else to the less busy of two that are drawn at random from those of the best rank.
func (g *group) pick(a *stack.Attempt) ticket {
	now, read := mono.Now(), a.OnlyReads
	g.mu.Lock()
	defer g.mu.Unlock()
	g.picks++
	if read {
		g.lastRead = now
	}

	best, candidates := 2*rankTried, g.candidates[:0] // worse than any rank
	probe := -1                                       // the index of the endpoint to probe
	for i, e := range g.endpoints {                   // backups come last, so best is settled for the others by then
		rank := e.rank(a.Tried&stack.Endpoint(i) != 0, now)
		if rank < best {
			best, candidates = rank, candidates[:0]
		}
		if rank == best {
			candidates = append(candidates, i)
		}
		if e.resting && a.Tried == 0 && probe < 0 && g.dueProbe(e, read, now) && (!e.source.backup || best >= rankBackup) {
			probe = i
		}
	}
	g.candidates = candidates

	i := g.preferred(a)
	switch {
	case i >= 0:
	case probe >= 0:
		i = probe
		g.endpoints[i].restEnd = now.Add(longestRest) // so no other probe goes while this probe is in flight
	default:
		i = g.lessBusy(candidates)
	}
	e := g.endpoints[i]
	e.lastPick = g.picks
	e.begin(now, a.Expected.Usual)
	return ticket{endpoint: e, bit: stack.Endpoint(i), began: now, probe: e.resting}
}

// preferred returns the index of the endpoint that a call prefers for its first attempt, or -1.
// That endpoint may be resting: the cut that a download resumes from is enough to rest it.
func (g *group) preferred(a *stack.Attempt) int {
	if e, ok := a.Prefers.(*endpoint); ok && a.Tried == 0 {
		return slices.Index(g.endpoints, e)
	}
	return -1
}

func (g *group) dueProbe(e *endpoint, read bool, now mono.Time) bool {
	overdue := now.Sub(e.restEnd)
	switch {
	case read && !e.hung:
		return overdue >= 0
	case !read && now.Sub(g.lastRead) < longestRest:
		return false
	}
	return overdue >= longestRest || overdue >= costlyProbeDelay && g.picks-e.lastPick >= costlyProbeGap
}

func (g *group) lessBusy(candidates []int) int {
	n := len(candidates)
	if n == 1 {
		return candidates[0]
	}
	first := rand.N(n)
	i, j := candidates[first], candidates[(first+1+rand.N(n-1))%n]
	if g.endpoints[j].inFlight < g.endpoints[i].inFlight {
		return j
	}
	return i
}

// hasUntried reports whether an endpoint outside tried shows no sign of trouble, so that a retry needs no backoff.
func (g *group) hasUntried(tried stack.Endpoints) bool {
	for i, e := range g.endpoints {
		if tried&stack.Endpoint(i) == 0 && e.streak == 0 { // a resting endpoint always has a streak
			return true
		}
	}
	return false
}
