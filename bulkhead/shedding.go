package bulkhead

import (
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
)

const (
	// The proof is leastSheds 503s in a row that came with about as many attempts ahead of each.
	leastSheds = 12
	// A limit is given up at mostStrikes 503s that come within it, with no clean round between.
	mostStrikes = 3
	// shedRest is how long a limit that did not help is not tried again.
	shedRest = 2 * time.Second
	// longestCalm bounds the clean rounds between two tries at a higher limit.
	longestCalm = 32
	// A round is as many answers as the limit, or longestRound: even a slow host sheds at once.
	longestRound = time.Second
)

// shedding is the rule for a host that answers 503 to whatever it has no room for.
// Calls then do better to wait here for that room. Such 503s always come with the same
// number of attempts ahead of them, whereas those of a flaky host come with any number.
type shedding struct {
	count, fewest, most int // of the latest 503s, and of the attempts ahead of them
	restUntil           mono.Time

	// These are for a proven limit.
	level   int // the highest limit that has been free of 503s
	strikes int
	answers int       // since the last 503 or change of limit
	changed mono.Time // when that was
	calm    int       // clean rounds to wait before the next try at a higher limit
	step    int       // of that try
}

// prove returns a limit if s completes the proof that the host is shedding, and otherwise 0.
func (h *shedding) prove(s sample) (limit int) {
	if s.kind != shed {
		return 0
	}
	h.count, h.fewest, h.most = h.count+1, min(h.fewest, s.ahead), max(h.most, s.ahead)
	if h.most-h.fewest > h.most/8 || h.count == 1 {
		h.count, h.fewest, h.most = 1, s.ahead, s.ahead
	}
	if h.count < leastSheds || h.fewest < 1 || s.ended < h.restUntil {
		return 0
	}
	*h = shedding{level: h.most, changed: s.ended, calm: 1, step: 1}
	return h.level
}

func (h *shedding) steer(s sample, limit int, binding bool) int {
	switch {
	case s.kind == shed && s.crowd > h.level: // a try at a higher limit has failed
		if limit > h.level {
			h.calm = min(2*h.calm, longestCalm)
		}
		h.answers, h.changed, h.step = 0, s.ended, 1
		return h.level
	case s.kind == shed:
		if h.strikes++; h.strikes == mostStrikes {
			h.restUntil = s.ended.Add(shedRest)
			return 0
		}
		h.answers, h.changed, h.level = 0, s.ended, max(s.crowd-1, h.level*7/8, 1)
		return h.level
	case s.kind != answered || !binding:
		return limit
	}
	rounds := h.calm
	if limit > h.level {
		rounds = 1
	}
	if h.answers++; h.answers < rounds*max(limit, leastRound) && s.ended.Sub(h.changed) < time.Duration(rounds)*longestRound {
		return limit
	}
	if limit > h.level { // the try went well, so the next is bolder
		h.level, h.calm, h.step = limit, 1, 2*h.step
	}
	h.answers, h.changed, h.strikes = 0, s.ended, 0
	return limit + max(h.step, limit/16)
}
