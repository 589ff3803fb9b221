package bulkhead

import (
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
)

const (
	// The proof is leastSheds successive 503s that each had the same number of attempts ahead,
	// to within an eighth. If all had 35 to 40 ahead, the limit starts at 40.
	leastSheds = 12
	// A strike is a 503 at a concurrency that was thought safe. The limit is given up at
	// mostStrikes, unless a round with no 503 comes between them.
	mostStrikes = 3
	// sheddingPause is how long the rule then sets no limit.
	sheddingPause = 2 * time.Second
	// mostTrialGap is the most rounds between two trials of a higher limit.
	mostTrialGap = 32
	// A round ends after as many answers as the limit, or after longestRound: even a slow host sends its 503s at once.
	longestRound = time.Second
)

// shedding is the rule for a host that answers 503 to whatever it has no room for.
// Calls then do better to wait here for that room. Such 503s always come with the same
// number of attempts ahead of them, whereas those of a flaky host come with any number.
type shedding struct {
	count                  int // 503s in the proof so far
	fewestAhead, mostAhead int // the range of their sample.ahead
	pausedUntil            mono.Time

	// These are for a proven limit.
	safe     int // the highest limit that is thought free of 503s; any higher limit is on trial
	strikes  int
	answers  int       // since the last 503 or change of limit
	changed  mono.Time // when that was
	trialGap int       // rounds with no 503 before the next trial
	step     int       // the least by which that trial raises the limit
}

// prove returns a limit if s completes the proof that the host is shedding, and otherwise 0.
func (h *shedding) prove(s sample) (limit int) {
	if s.kind != shed {
		return 0
	}
	h.count, h.fewestAhead, h.mostAhead = h.count+1, min(h.fewestAhead, s.ahead), max(h.mostAhead, s.ahead)
	if h.mostAhead-h.fewestAhead > h.mostAhead/8 {
		h.count, h.fewestAhead, h.mostAhead = 1, s.ahead, s.ahead
	}
	if h.count < leastSheds || h.fewestAhead < 1 || s.ended < h.pausedUntil {
		return 0
	}
	*h = shedding{safe: h.mostAhead, changed: s.ended, trialGap: 1, step: 1}
	return h.safe
}

// steer keeps the limit just under where 503s begin, and now and then tries a higher limit.
// A trial that passes doubles the next step, and a trial that fails doubles the wait for the next.
// It returns the new limit, or 0 to give the limit up. Saturated says that demand has reached the limit.
func (h *shedding) steer(s sample, limit int, saturated bool) int {
	switch {
	case s.kind == shed && s.concurrency > h.safe: // a trial has failed
		if limit > h.safe {
			h.trialGap = min(2*h.trialGap, mostTrialGap)
		}
		h.answers, h.changed, h.step = 0, s.ended, 1
		return h.safe
	case s.kind == shed: // a strike, which lowers the limit by an eighth at most, rounded up
		if h.strikes++; h.strikes == mostStrikes {
			h.pausedUntil = s.ended.Add(sheddingPause)
			return 0
		}
		h.answers, h.changed, h.safe = 0, s.ended, max(s.concurrency-1, h.safe*7/8, 1)
		return h.safe
	case s.kind != answered || !saturated:
		return limit
	}
	rounds := h.trialGap
	if limit > h.safe {
		rounds = 1
	}
	h.answers++
	if h.answers < rounds*max(limit, leastRound) && s.ended.Sub(h.changed) < time.Duration(rounds)*longestRound {
		return limit
	}
	if limit > h.safe { // the trial has passed
		h.safe, h.trialGap, h.step = limit, 1, 2*h.step
	}
	h.answers, h.changed, h.strikes = 0, s.ended, 0
	return limit + max(h.step, limit/16)
}
