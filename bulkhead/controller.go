package bulkhead

import (
	"cmp"
	"math"
	"time"
)

const (
	usualSlots  = 96
	mostSlots   = 1024
	fewestSlots = 2

	// fineStep is the step below the usual limit. Results lag by a round of calls,
	// so whole steps would swing a small limit past the host's capacity and back.
	fineStep = 1.0 / 8

	// A trial begins after strainRounds of slow answers, where a round is one call
	// for each slot, and takes trialSamples. If all it can do is confirm an
	// overload, the next is put off for restRounds.
	strainRounds = 2
	trialSamples = 16
	restRounds   = 30
)

// sample is the result of one attempt.
type sample struct {
	crowd int // calls in flight when it was sent
	took  time.Duration
	ok    bool
}

// controller sets the number of slots. It compares each attempt with the calm
// latency, which is that of attempts sent while at most half the slots were in use.
//
// A busy host gives no such attempts, and one that has become slower for good
// looks just like one that is queueing. So lasting strain starts a trial at half
// the slots: only a host that was queueing answers faster in it.
type controller struct {
	limit       float64
	usual, most int
	adaptive    bool
	throttled   bool // the limit may be below usual, since a trial showed queueing
	turnedAway  bool // a call found the queue full since the last sample

	calm   spread
	loaded float64 // the average latency of the other attempts
	strain int     // slow attempts less good ones; negative while resting

	trial   int     // samples that the trial still needs
	before  float64 // loaded, when the trial began
	stalled bool    // attempts in the trial ran out of time
}

func newController(cfg Config) controller {
	c := controller{usual: usualSlots, most: mostSlots, adaptive: cfg.Adaptive}
	if cfg.MaxConcurrent > 0 {
		c.usual, c.most = cfg.MaxConcurrent, cfg.MaxConcurrent
	}
	c.limit = float64(c.usual)
	return c
}

func (c *controller) slots() int {
	if c.trial > 0 {
		return c.quiet()
	}
	return int(c.limit)
}

// floor returns the latency from before a trial while the trial's quicker
// answers would mislead: it is about to end, and take the latency back up.
func (c *controller) floor() time.Duration {
	if c.trial > 0 || c.strain < -(restRounds-strainRounds)*c.slots() {
		return time.Duration(c.before)
	}
	return 0
}

// quiet is the largest crowd in which an attempt counts as calm.
func (c *controller) quiet() int { return max(min(int(c.limit), c.usual)/2, 1) }

func (c *controller) observe(s sample, queueing bool) {
	queueing, c.turnedAway = queueing || c.turnedAway, false
	took, quiet := float64(s.took), s.crowd <= c.quiet()
	if c.trial > 0 {
		if quiet {
			c.observeTrial(took, s.ok)
		}
		return
	}
	if !quiet {
		c.loaded += (took - c.loaded) / 8
	} else if s.ok {
		c.calm.add(took)
	}

	switch slow := c.calm.exceededBy(took); {
	case s.ok && !slow && (queueing || c.throttled):
		c.strain -= cmp.Compare(c.strain, 0) // towards 0
		c.move(+1)
	case !queueing:
		c.strain = 0
	case slow:
		c.move(-1)
		if c.strain++; c.strain >= strainRounds*c.slots() && c.slots() <= c.usual {
			c.startTrial()
		}
	case !c.throttled: // a quick failure says nothing of queueing, but is no cause to grow
		c.move(-1)
	}
}

func (c *controller) move(step float64) {
	least := c.usual
	if c.throttled {
		step, least = step*fineStep, min(fewestSlots, c.usual)
	}
	c.limit = min(max(c.limit+step, float64(least)), float64(c.most))
	c.throttled = c.limit < float64(c.usual)
}

func (c *controller) startTrial() {
	c.trial, c.stalled, c.strain, c.before = trialSamples, false, 0, c.loaded
}

func (c *controller) observeTrial(took float64, ok bool) {
	switch {
	case ok && c.trial == trialSamples:
		c.calm = spread{}
		fallthrough
	case ok:
		c.calm.add(took)
	default:
		c.stalled = c.stalled || c.calm.exceededBy(took)
	}
	if c.trial--; c.trial > 0 {
		return
	}

	// Halving the load halves the latency of a host that is queueing throughout.
	switch queueing := c.stalled || c.calm.mean < 0.6*c.loaded; {
	case queueing && c.adaptive && c.quiet() >= fewestSlots:
		c.limit, c.throttled, c.loaded = float64(c.quiet()), true, c.calm.mean
		c.startTrial()
	case c.stalled || c.calm.exceededBy(c.loaded):
		c.strain = -restRounds * c.slots()
	}
}

// spread is a moving average of latency, with the mean deviation from it.
type spread struct {
	mean, deviation float64
	samples         int
}

func (s *spread) add(took float64) {
	s.samples = min(s.samples+1, 32)
	weight := 1 / float64(s.samples)
	s.mean += (took - s.mean) * weight
	s.deviation += (math.Abs(took-s.mean) - s.deviation) * weight
}

// exceededBy allows a quarter over the mean, or more for a host whose endpoints differ widely.
func (s *spread) exceededBy(took float64) bool { return took > s.mean+max(s.mean/4, 2*s.deviation) }
