package bulkhead

import (
	"cmp"
	"math/bits"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
)

const (
	// The proof needs three in four attempts to time out, in a round of at least proofRound.
	// With fewer, the host still does much of its work, and a cut has more to lose than to gain.
	proofRound = 16
	// leastRound is the fewest answers by which a cut is judged.
	leastRound = 8
	// rest is how long a cut that did not help is not repeated.
	rest = 30 * time.Second

	// The limit aims at a latency of timeShare of the callers' time, or under
	// Adaptive at none; but never at less than overFloor times the host's own.
	timeShare = 0.55
	overFloor = 1.3
)

// queueing is the rule for a host that queues what it cannot do at once. With too many
// calls in flight, every call waits there until its time is up, and the host works
// only for callers that have left. The limit keeps that queue short.
type queueing struct {
	adaptive bool
	// byCrowd is the recent latency for each size of crowd, in steps of √2.
	byCrowd         [28]float32
	count, timeouts int           // of this round
	total           time.Duration // that its attempts took
	quickest        float64       // answer of this round, as a share of the time allowed; 0 if there is none
	lastQuickest    float64       // the same of the latest whole round that had an answer
	restUntil       mono.Time

	cut *cut // nil unless the limit is proven
}

func (q *queueing) latencyAt(crowd int) *float32 {
	step := bits.Len(uint(crowd*crowd)) - 1
	return &q.byCrowd[min(max(step, 0), len(q.byCrowd)-1)]
}

func (q *queueing) learn(s sample) {
	if at := q.latencyAt(s.crowd); s.kind != shed {
		// It rises at once. Small crowds are rare, and their old quick answers would
		// make a host that has slowed for everyone look like a queue.
		took := float32(s.took)
		*at = max(took, *at+(took-*at)/4)
	}
}

// prove returns a limit if s completes the proof that the host is queueing, and otherwise 0.
func (q *queueing) prove(s sample) (limit int) {
	switch share := float64(s.took+1) / float64(s.allowed+1); s.kind {
	case timedOut:
		q.timeouts++
	case answered:
		q.quickest = min(cmp.Or(q.quickest, share), share)
	default:
		return 0
	}
	if q.count, q.total = q.count+1, q.total+s.took; q.count < max(proofRound, s.crowd/4) {
		return 0
	}
	q.lastQuickest = cmp.Or(q.quickest, q.lastQuickest)
	// A host that hangs on some calls still answers the others quickly.
	strained := 4*q.timeouts >= 3*q.count && q.lastQuickest > 0.6
	if q.adaptive && s.crowd >= leastRound { // no loss is needed, if the crowd has delayed every answer
		strained = strained || q.quickest*float64(s.allowed) > 2*float64(*q.latencyAt(s.crowd / 4))
	}
	mean := float64(q.total) / float64(q.count)
	q.count, q.timeouts, q.total, q.quickest = 0, 0, 0, 0
	if !strained || s.ended < q.restUntil {
		return 0
	}
	// A queue makes the latency grow with the crowd. A host that has simply become
	// slower shows a step instead, from quick answers straight to late ones.
	crowd, latency := s.crowd, *q.latencyAt(s.crowd)
	for crowd > 1 && *q.latencyAt(crowd) > 0.7*latency {
		crowd = crowd * 5 / 6
	}
	if lower := *q.latencyAt(crowd); lower > 0.7*latency || lower < 0.25*latency {
		return 0
	}
	q.cut = &cut{first: crowd, level: float64(crowd), top: 2 * float64(crowd), atTop: mean, latency: mean, from: s.ended}
	return q.cut.limit()
}

func (q *queueing) steer(s sample, _ int, binding bool) int {
	goal := timeShare * float64(s.allowed)
	if q.adaptive {
		goal = 0
	}
	if !q.cut.follow(s, goal, binding) {
		q.restUntil = s.ended.Add(rest)
		return 0
	}
	if binding && q.cut.hasRoom(s, goal) {
		return 0
	}
	return q.cut.limit()
}

// cut is a limit that follows the latency. It falls by half at most, until the
// answers at that level show whether halving has helped.
type cut struct {
	first   int // the level that it began at, which was known to be slow
	level   float64
	latency float64 // a moving average of the answers
	floor   float64 // a latency that no halving could lower, or 0

	top, atTop float64   // the level that is being halved, and the latency there
	from       mono.Time // only attempts sent since then can judge the halving
	drained    bool      // an attempt sent since the first cut has been answered
	answers    int       // at half of top
	total      float64   // their latency
	helped     bool      // a halving has
}

func (c *cut) limit() int { return max(int(c.level+0.5), 1) }

// hasRoom reports whether the host has stopped queueing. Only an answer from a crowd
// can show that, since the first answers after any pause are quick.
func (c *cut) hasRoom(s sample, goal float64) bool {
	if !c.drained || s.kind != answered {
		return false
	}
	took, crowd := float64(s.took), s.crowd*9/8
	return crowd >= c.first && max(took, c.latency) < goal/2 ||
		crowd >= min(c.first, c.limit()) && took < c.latency/4 // a queue would delay every answer
}

// follow moves the level after one attempt, and reports whether the limit should stay.
func (c *cut) follow(s sample, goal float64, binding bool) bool {
	if s.kind == shed || !c.drained && (s.kind == timedOut || s.sent() < c.from) {
		return true
	}
	took := float64(s.took + 1)
	if s.kind == timedOut { // it may have had little time left, which must not pass for a quick answer
		took = float64(s.allowed)
	}
	if !c.drained { // until now, the host was working off the calls whose callers had left
		c.drained, c.from, c.latency = true, s.ended, min(took, c.latency)
	}
	c.latency += (took - c.latency) / max(8, c.level/8) // among many answers, a short average would peak by chance
	c.floor = min(c.floor, c.latency)
	goal = max(goal, overFloor*c.floor)

	// An answer in half the goal adds a slot, and one in twice the goal takes half a slot.
	switch step := min(max(goal/took-1, -0.5), 1); {
	case step < 0:
		c.level = max(c.level+step, c.top/2)
	case binding && s.kind == answered:
		c.level = max(c.level+step, float64(s.crowd))
	}
	if c.level > c.top {
		c.top, c.atTop = c.level, c.latency
	}
	if c.level > c.top/2 || s.crowd > c.limit() || s.sent() < c.from {
		c.atTop, c.answers, c.total = max(c.atTop, c.latency), 0, 0
		return true
	}
	if c.answers, c.total = c.answers+1, c.total+took; c.answers < max(c.limit()/2, leastRound) {
		return true
	}
	return c.judge(c.total/float64(c.answers), s.allowed)
}

// judge takes in the latency at half of top. If that is hardly lower, it is the host's own, and the halving is undone.
func (c *cut) judge(latency float64, allowed time.Duration) (stay bool) {
	c.answers, c.total = 0, 0
	if latency < 0.8*c.atTop && c.level >= 1 {
		c.top, c.atTop, c.helped = c.level, latency, true
		return true
	}
	c.level, c.floor = c.top, latency
	return c.helped && overFloor*latency < float64(allowed)
}
