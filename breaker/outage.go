package breaker

import (
	"cmp"
	"container/list"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// A probe goes every fortieth of the outage so far, within these bounds, and after
// every so many refusals. So a short outage ends promptly, a long one is hardly
// probed, and a busy client loses few calls once the host is back.
const (
	soonestProbe     = 100 * time.Millisecond
	latestProbe      = 30 * time.Second
	refusalsPerProbe = 50
	// A part of the host whose calls have missed this many probes gets one out of turn.
	turnsMissed = 8
)

// unknownLatency is the most that is assumed of a host that has never answered. Its
// failures may have taken as long as a caller's whole deadline.
const unknownLatency = 250 * time.Millisecond

// longestWork is how long an attempt with no answer may go on passing for work.
const longestWork = 30 * time.Second

// probeInterval has jitter, which keeps a fleet from probing in step.
func probeInterval(down time.Duration) time.Duration {
	interval := float64(min(down/40, latestProbe)) * (1 - rand.Float64()/4)
	return max(time.Duration(interval), soonestProbe)
}

// outage is the failures since the last success, and the rules for an open breaker.
type outage struct {
	since mono.Time

	failures      int
	suspects      suspects
	newestFailure mono.Time     // when it was sent
	slowest       time.Duration // of the failures
	onlyDeadlines bool          // every failure was a caller's deadline
	inFlight      list.List     // the mono.Time at which each first attempt since then was sent, oldest first

	open      bool
	probing   bool // a probe has gone since the last failure
	nextProbe mono.Time
	lastProbe mono.Time
	refusals  int // since that probe
	callers   *callers
}

func (o *outage) add(req *http.Request, failure outcome) {
	o.failures++
	o.suspects.add(req, failure.status)
	o.slowest, o.onlyDeadlines = max(o.slowest, failure.ended.Sub(failure.sent)), o.onlyDeadlines && failure.timedOut
	o.probing, o.newestFailure = false, max(o.newestFailure, failure.sent)
}

// admit returns a denial, or reports whether c goes as a probe.
func (o *outage) admit(c *stack.Call, again bool) (probe bool, no *denial) {
	now, alike := mono.Now(), o.likeTheFailed(c)
	if !again && alike != nil {
		o.callers.arrive()
	}
	switch {
	case o.probeIsDue(alike, now) && now <= c.Cutoff(mono.Never):
		o.probe(alike, now)
		return true, nil
	case alike == nil, o.mayBeWorking(now):
		return false, nil
	case o.callers.looping && o.onlyDeadlines && o.inFlight.Len() < int(o.callers.mostWaiting):
		return false, nil // a loop whose calls hang until their deadline is slowed by that, and gains nothing by waiting here
	}
	if !again {
		o.refusals++
	}
	return false, o.deny(c, now)
}

// probeIsDue also gives a probe to a part of the host that has long had none. That
// part may have recovered, and the rest may be failing only because we refuse it:
// a server that calls back into this process does, as does a call that needs a login.
func (o *outage) probeIsDue(part *suspect, now mono.Time) bool {
	if part != nil && part.probed == 0 {
		part.probed = now
	}
	return now >= o.nextProbe || o.refusals >= refusalsPerProbe ||
		part != nil && now.Sub(part.probed) >= turnsMissed*o.interval(now)
}

func (o *outage) probe(part *suspect, now mono.Time) {
	if part != nil {
		part.probed = now
	}
	o.probing, o.refusals = true, 0
	o.lastProbe, o.nextProbe = now, now.Add(o.interval(now))
}

// interval returns the time between two probes. A loop loses the calls that probe
// and not those that wait, so it probes less often.
func (o *outage) interval(now mono.Time) time.Duration {
	down := now.Sub(o.since)
	if o.callers.looping && !o.onlyDeadlines {
		return max(probeInterval(down), min(down/8, loopProbe))
	}
	return probeInterval(down)
}

func (o *outage) rule(now mono.Time) transport.Rule {
	return transport.Rule{Name: transport.RuleOutage, Count: o.failures, Span: now.Sub(o.since)}
}

// likeTheFailed returns the failed part of the host that c is for, or nil if c may succeed. If
// all failures were deadlines and c's kind has never been answered, that kind may just be
// slow, which says nothing against a caller with twice as much time.
func (o *outage) likeTheFailed(c *stack.Call) *suspect {
	if o.onlyDeadlines && c.Expected.Answers == 0 && c.Deadline.Sub(c.Start) > 2*o.slowest {
		return nil
	}
	return o.suspects.condemned(c.Req)
}

// mayBeWorking reports whether an attempt has outlived the failures twice over. If
// failures come in 3 ms and an attempt is 2 s old, the host is probably working on it.
func (o *outage) mayBeWorking(now mono.Time) bool {
	for e := o.inFlight.Front(); e != nil; e = o.inFlight.Front() {
		if age := now.Sub(e.Value.(mono.Time)); age < longestWork {
			return age > 2*o.slowest+time.Millisecond
		}
		o.inFlight.Remove(e)
	}
	return false
}

// deny says how long c should wait before it is refused, if at all.
func (o *outage) deny(c *stack.Call, now mono.Time) *denial {
	no := &denial{at: now, until: o.nextProbe, probing: o.probing}
	if c.HasFallbackAnswer() {
		return no
	}
	if no.patience, no.queue = o.callers.hold(c, now); no.queue != nil {
		o.nextProbe = min(o.nextProbe, now.Add(loopProbe))
		no.until = o.nextProbe
	} else if o.newestFailure < min(o.lastProbe, c.Start) { // a probe is about to say whether c would succeed
		usual := cmp.Or(c.Expected.Usual, c.Service.Evidence.Host().Latency, min(o.slowest, unknownLatency))
		no.patience = c.Cutoff(min(o.lastProbe, c.Start).Add(usual * 5 / 4))
	}
	return no
}
