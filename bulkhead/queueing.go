package bulkhead

import (
	"cmp"
	"math/bits"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
)

const (
	// proofRound is the fewest attempts in a round, the batch in which prove looks for a queue.
	proofRound = 16
	// leastRound is the fewest answers by which a change of the limit is judged.
	leastRound = 8
	// queueingPause is how long the rule sets no limit after an adaptive limit that did not help.
	queueingPause = 30 * time.Second

	// The limit aims at a latency of timeShare of a call's time: 5.5 s of 10 s. Under Adaptive
	// it aims as low as it can. The goal is never under overBaseline times the baseline latency.
	timeShare    = 0.55
	overBaseline = 1.3
)

// queueing is the rule for a host that queues what it cannot do at once. With too many
// calls in flight, every call waits there until its time is up, and the host works
// only for callers that have left. The limit keeps that queue short.
type queueing struct {
	adaptive bool
	// byConcurrency is the recent latency at each concurrency, in steps of √2 that reach past the ceiling.
	byConcurrency   [28]float32
	count, timeouts int           // attempts in this round, and those of them that timed out
	total           time.Duration // the sum of their latencies
	quickest        float64       // the round's quickest answer, as a share of its call's time; 0 if there is none
	lastQuickest    float64       // quickest, for the latest whole round that had an answer
	pausedUntil     mono.Time

	current *latencyLimit // set by the latest proof
}

func (q *queueing) latencyAt(concurrency int) *float32 {
	step := bits.Len(uint(concurrency*concurrency)) - 1
	return &q.byConcurrency[min(max(step, 0), len(q.byConcurrency)-1)]
}

// learn records the latency of s at its concurrency.
func (q *queueing) learn(s sample) {
	if at := q.latencyAt(s.concurrency); s.kind != shed {
		// The record rises at once and falls gradually. Low concurrency is rare, and its old
		// quick answers would make a host that has slowed for everyone look like a queue.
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
	q.count, q.total = q.count+1, q.total+s.took
	if q.count < max(proofRound, s.concurrency/4) {
		return 0
	}
	q.lastQuickest = cmp.Or(q.quickest, q.lastQuickest)
	// Three attempts in four must time out: with fewer, a limit has more to lose than to gain.
	// And even the quickest answer must have used over 60% of its time, since a host that
	// merely hangs on some calls still answers the others quickly.
	congested := 4*q.timeouts >= 3*q.count && q.lastQuickest > 0.6
	if q.adaptive && s.concurrency >= leastRound { // or every answer took twice as long as at a quarter of the concurrency
		congested = congested || q.quickest*float64(s.allowed) > 2*float64(*q.latencyAt(s.concurrency / 4))
	}
	mean := float64(q.total) / float64(q.count)
	q.count, q.timeouts, q.total, q.quickest = 0, 0, 0, 0
	if !congested || s.ended < q.pausedUntil {
		return 0
	}
	// A queue makes the latency grow gradually with the concurrency, whereas a host that has
	// simply become slower shows a jump. So step down to the first concurrency with at most 70%
	// of the latency. Given 10 s at 100 in flight, 6 s at 57 is a queue, and the limit starts
	// at 57. Under a quarter of the latency, such as 1 s at 57, is a jump.
	concurrency, latency := s.concurrency, *q.latencyAt(s.concurrency)
	for concurrency > 1 && *q.latencyAt(concurrency) > 0.7*latency {
		concurrency = concurrency * 5 / 6
	}
	if lower := *q.latencyAt(concurrency); lower > 0.7*latency || lower < 0.25*latency {
		return 0
	}
	// Treat the first limit as if a limit of twice that had just been halved, so that it gets the same trial.
	level := float64(concurrency)
	q.current = &latencyLimit{adaptive: q.adaptive, initial: concurrency, level: level, upper: 2 * level, upperLatency: mean, latency: mean, from: s.ended}
	return q.current.limit()
}

// steer returns the new limit, or 0 to give the limit up. Saturated says that demand has reached the limit.
func (q *queueing) steer(s sample, saturated bool) int {
	goal := timeShare * float64(s.allowed)
	if q.adaptive {
		goal = 0
	}
	if !q.current.follow(s, goal, saturated) {
		q.pausedUntil = s.ended.Add(queueingPause)
		return 0
	}
	if saturated && q.current.recovered(s, goal) {
		return 0
	}
	return q.current.limit()
}

// latencyLimit is a limit that slow answers lower and quick answers raise. It falls one
// halving at a time: from 80 it stops at 40, until a trial there shows whether the latency
// has fallen too. If so it may go on to 20. If not it falls no further, and under Adaptive
// it returns to 80. A limit that timeouts have proved is not raised on so weak a sign.
type latencyLimit struct {
	adaptive bool
	initial  int     // the first limit, a concurrency at which the host was already slow
	level    float64 // the limit, before rounding
	latency  float64 // a moving average, in nanoseconds like the other latencies here
	baseline float64 // the host's latency with no queue, which a halving failed to lower; 0 if unknown

	upper, upperLatency float64   // the level that is being halved, and the latency there
	from                mono.Time // only attempts sent since then count in a trial
	drained             bool      // an attempt sent under the limit has been answered, so the host's backlog is gone
	answers             int       // attempts in the trial at half of upper
	total               float64   // the sum of their latencies
	helped              bool      // some halving has lowered the latency
}

func (l *latencyLimit) limit() int { return max(int(l.level+0.5), 1) }

// recovered reports whether the host has stopped queueing. Only a quick answer at high
// concurrency can show that, since the first answers after any lull are quick.
func (l *latencyLimit) recovered(s sample, goal float64) bool {
	if !l.drained || s.kind != answered {
		return false
	}
	took, concurrency := float64(s.took), s.concurrency*9/8 // a little short of the limit is near enough
	return concurrency >= l.initial && max(took, l.latency) < goal/2 ||
		concurrency >= min(l.initial, l.limit()) && took < l.latency/4 // a queue would delay every answer
}

// follow moves the level after one attempt, and reports whether the limit should stay.
func (l *latencyLimit) follow(s sample, goal float64, saturated bool) bool {
	if s.kind == shed || !l.drained && (s.kind == timedOut || s.sent() < l.from) {
		return true
	}
	took := float64(s.took + 1)
	if s.kind == timedOut { // an attempt that had little time left must not pass for a quick answer
		took = float64(s.allowed)
	}
	if !l.drained { // until now, the host was working off the calls whose callers had left
		l.drained, l.from, l.latency = true, s.ended, min(took, l.latency)
	}
	l.latency += (took - l.latency) / max(8, l.level/8) // among many answers, a short average would peak by chance
	l.baseline = min(l.baseline, l.latency)
	goal = max(goal, overBaseline*l.baseline)

	// With a goal of 1 s, an answer in 0.5 s adds a slot, and an answer in 2 s takes half a slot away.
	switch step := min(max(goal/took-1, -0.5), 1); {
	case step < 0:
		l.level = max(l.level+step, l.upper/2)
	case saturated && s.kind == answered:
		l.level = max(l.level+step, float64(s.concurrency))
	}
	if l.level > l.upper {
		l.upper, l.upperLatency = l.level, l.latency
	}
	if l.level > l.upper/2 || s.concurrency > l.limit() || s.sent() < l.from { // s is no part of a trial, which starts afresh
		l.upperLatency, l.answers, l.total = max(l.upperLatency, l.latency), 0, 0
		return true
	}
	l.answers, l.total = l.answers+1, l.total+took
	if l.answers < max(l.limit()/2, leastRound) {
		return true
	}
	return l.judge(l.total/float64(l.answers), s.allowed)
}

// judge ends a trial, given its mean latency. Unless that is a fifth lower than before, it
// is the baseline. Under Adaptive the halving is then undone, and the limit stays only if an
// earlier halving has helped, and calls have time for an answer at a little over the baseline.
func (l *latencyLimit) judge(latency float64, allowed time.Duration) (stay bool) {
	l.answers, l.total = 0, 0
	if latency < 0.8*l.upperLatency && l.level >= 1 {
		l.upper, l.upperLatency, l.helped = l.level, latency, true
		return true
	}
	l.baseline = latency
	if !l.adaptive {
		l.upper, l.upperLatency = l.level, latency
		return true
	}
	l.level = l.upper
	return l.helped && overBaseline*latency < float64(allowed)
}
