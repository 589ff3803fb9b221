package bulkhead

import (
	"cmp"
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

	calm       spread
	recent     float64 // the average latency outside trials, failures included
	answered   float64 // the same, of successes alone
	strain     int     // slow attempts less prompt ones; negative while resting
	unanswered int     // attempts since the last success
	unstrained float64 // the limit before the strain began
	trial      *trial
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
		return max(recent, time.Duration(c.answered))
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
	if c.unanswered++; s.ok {
		c.answered, c.unanswered = c.answered+(s.took-c.answered)/32, 0
	}
	if c.strain == 0 {
		c.unstrained = c.limit
	}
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
	case !s.ok && c.answered <= prompt && c.unanswered < trialRounds*leastRound:
		// Some attempts hang while the rest are prompt. Queueing would slow them all.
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
