package bulkhead

// trial is a spell at half the load, which tells a host that is queueing from one that is slow.
type trial struct {
	slots, left    int
	all, successes spread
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
	// Quick answers come first, so a trial that is no faster by now never will be.
	if t.left--; t.left == 0 || t.all.samples >= trialRounds*leastRound && t.all.mean > 0.9*c.recent {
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
		c.limit, c.unstrained = float64(t.slots), float64(t.slots)
		c.recent, c.answered = t.all.mean, t.successes.mean
		c.startTrial(t.slots / 2)
	case faster || c.calm.bound() < c.recent:
		c.strain = -restRounds * c.slots()
	default: // it is slower for good, so the slots were taken back in error
		c.limit = max(c.limit, c.unstrained)
	}
}
