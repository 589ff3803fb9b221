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

	// fineStep is the step below the usual limit, where whole steps would swing
	// a small limit past the host's capacity and back.
	fineStep = 1.0 / 8

	// A round is one call for each slot in use, and at least leastRound calls.
	leastRound   = 6
	strainRounds = 2  // of slow answers start a trial
	trialRounds  = 3  // give slow endpoints time to show in it
	restRounds   = 40 // put off the next, if all that it did was confirm an overload
)

// sample is the result of one attempt.
type sample struct {
	crowd int // calls in flight when it was sent
	took  float64
	ok    bool
}

// controller sets the number of slots. It compares each attempt with the calm
// latency, which is that of attempts sent while at most half the slots were in use.
//
// A busy host gives no such attempts, and one that has become slower for good
// looks just like one that is queueing. So lasting strain starts a trial at half
// the load: only a host that was queueing answers faster in it.
type controller struct {
	limit       float64
	usual, most int
	adaptive    bool

	calm   spread
	recent float64 // the average latency outside trials, failures included
	strain int     // slow attempts less prompt ones; negative while resting
	trial  *trial
}

type trial struct {
	slots, left    int
	all, successes spread
}

func newController(cfg Config) controller {
	c := controller{usual: usualSlots, most: mostSlots, adaptive: cfg.Adaptive}
	if cfg.MaxConcurrent > 0 {
		c.most = min(cfg.MaxConcurrent, 1<<27) // more than can be in flight, and safe to multiply
		c.usual = c.most
	}
	c.limit = float64(c.usual)
	return c
}

func (c *controller) slots() int {
	if c.trial != nil {
		return c.trial.slots
	}
	return int(c.limit)
}

// throttled reports whether the limit is down to keep the host from queueing.
func (c *controller) throttled() bool { return c.limit < float64(c.usual) }

// expect returns the latency that a queued call will meet, given the host's
// recent one. A trial's quicker answers mislead, since the full load comes back.
func (c *controller) expect(recent time.Duration) time.Duration {
	if c.trial != nil || c.strain < 0 {
		return max(recent, time.Duration(c.recent))
	}
	return recent
}

// observe takes in one attempt. demand is the number of calls in flight or queued.
func (c *controller) observe(s sample, demand int) {
	if c.trial != nil {
		c.observeTrial(s)
		return
	}
	c.recent += (s.took - c.recent) / 32
	if s.ok && 2*s.crowd <= min(int(c.limit), c.usual) {
		c.calm.add(s.took)
	}

	crowded := 8*demand >= 7*c.slots() // so that the limit grows before calls are turned away
	switch prompt := c.calm.bound(); {
	case s.took <= prompt && s.ok:
		c.strain -= cmp.Compare(c.strain, 0)
		if crowded || c.throttled() {
			c.move(+1)
		}
	case s.took <= prompt: // a quick failure says nothing of queueing, but is no cause to grow
		if crowded && !c.throttled() {
			c.move(-1)
		}
	case crowded, c.adaptive && !s.ok: // a small host is swamped long before the slots run out
		// Results lag by a round. One is old news if the limit has since fallen to
		// a crowd in which it would have been prompt.
		if c.limit > float64(s.crowd)*prompt/s.took {
			c.move(-1)
		}
		load := min(max(s.crowd, demand), c.slots())
		if c.strain++; c.strain >= strainRounds*max(load, leastRound) {
			c.startTrial(load / 2)
		}
	}
}

// move never takes the limit below the usual one. Only a trial does that.
func (c *controller) move(step float64) {
	least := c.usual
	if c.throttled() {
		step, least = step*fineStep, fewestSlots
	}
	c.limit = min(max(c.limit+step, float64(least)), float64(c.most))
}

func (c *controller) startTrial(slots int) {
	c.trial, c.strain = &trial{slots: max(slots, 1), left: trialRounds * max(slots, leastRound)}, 0
}

func (c *controller) observeTrial(s sample) {
	t := c.trial
	if s.crowd > t.slots {
		return
	}
	t.all.add(s.took)
	if s.ok {
		t.successes.add(s.took)
	}
	if t.left--; t.left == 0 {
		c.endTrial(t)
	}
}

func (c *controller) endTrial(t *trial) {
	c.trial = nil
	stalled := t.successes.samples == 0 && t.all.mean > c.calm.bound()
	faster := t.all.bound() < c.recent
	if t.successes.samples > 0 {
		c.calm = t.successes
	}

	least := c.usual
	if c.adaptive {
		least = fewestSlots
	}
	// Halving the load halves the latency of a host that was queueing even at half.
	switch halved := faster && t.all.mean < 0.6*c.recent; {
	case (halved || stalled) && t.slots >= least:
		c.limit, c.recent = float64(t.slots), t.all.mean
		c.startTrial(t.slots / 2)
	case faster || c.calm.bound() < c.recent:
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

// bound is a quarter over the mean, or more for a host whose endpoints differ widely.
func (s *spread) bound() float64 { return s.mean + max(s.mean/4, 2*s.deviation) }
