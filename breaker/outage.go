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

// A probe goes every fortieth of the outage so far, within these bounds: every 3 s after 2
// minutes. A probe also follows every refusalsPerProbe refusals. So a short outage ends
// promptly, a long outage is hardly probed, and a busy client loses few calls once the host is back.
const (
	soonestProbe     = 100 * time.Millisecond
	latestProbe      = 30 * time.Second
	refusalsPerProbe = 50
	// A part of the host whose calls have missed this many probes gets a probe out of turn.
	turnsMissed = 8
)

// unknownLatency is the longest latency that is assumed of a host that has never answered. Its
// failures may have taken as long as a caller's whole deadline.
const unknownLatency = 250 * time.Millisecond

// longestWork is how long an attempt with no answer counts as a sign that the host is working on it.
const longestWork = 30 * time.Second

// probeInterval has jitter, which keeps a fleet from probing in step.
func probeInterval(down time.Duration) time.Duration {
	interval := float64(min(down/40, latestProbe)) * (1 - rand.Float64()/4)
	return max(time.Duration(interval), soonestProbe)
}

// outage is the failures since the last success, and the rules for an open breaker.
type outage struct {
	since mono.Time // when the first attempt to fail was sent

	failures      int
	suspects      suspects
	newestFailure mono.Time     // when the newest failed attempt was sent
	slowest       time.Duration // of the failures
	onlyDeadlines bool          // every failure was a caller's deadline
	inFlight      list.List     // when each first attempt in flight was sent, as a mono.Time, oldest first; none from before the outage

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
	o.slowest = max(o.slowest, failure.ended.Sub(failure.sent))
	o.onlyDeadlines = o.onlyDeadlines && failure.timedOut
	o.probing, o.newestFailure = false, max(o.newestFailure, failure.sent)
}

// admit decides on c while the breaker is open. Admitted is the number of calls that have
// passed and not yet ended. With no denial c passes, as a probe or as an ordinary call.
func (o *outage) admit(c *stack.Call, again bool, admitted int64) (probe bool, denied *denial) {
	now, part := mono.Now(), o.failedPart(c)
	if !again && part != nil {
		o.callers.arrive()
	}
	switch {
	case o.probeIsDue(part, now) && now <= c.Cutoff(mono.Never):
		o.probe(part, now)
		return true, nil
	case part == nil, o.mayBeWorking(now):
		return false, nil
	case o.callers.looping && o.onlyDeadlines && admitted < int64(o.callers.mostWaiting):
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

// interval returns the time between two probes. A loop of workers loses an item to each failed
// probe and none by waiting, so it probes less often: every 500 ms after 4 s, not every 100 ms.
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

// failedPart returns the failed part of the host that c is for, or nil if c may succeed. If
// all failures were deadlines and c's kind has never been answered, that kind may just be
// slow, which says nothing against a caller with twice as much time.
func (o *outage) failedPart(c *stack.Call) *suspect {
	if o.onlyDeadlines && c.Expected.Answers == 0 && c.Allowed() > 2*o.slowest {
		return nil
	}
	return o.suspects.condemned(c.Req)
}

// mayBeWorking reports whether an attempt has been in flight for twice as long as the slowest failure. If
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

// deny returns a denial that says how long c should wait, if at all, before it is refused. A call
// of a loop waits for the host. Any other call waits only about as long as a probe's answer takes.
func (o *outage) deny(c *stack.Call, now mono.Time) *denial {
	denied := &denial{at: now, nextProbe: o.nextProbe, probing: o.probing}
	if c.HasFallbackAnswer() {
		return denied
	}
	denied.waitUntil, denied.queue = o.callers.enqueue(c)
	if denied.queue != nil {
		o.nextProbe = min(o.nextProbe, now.Add(loopProbe))
		denied.nextProbe = o.nextProbe
	} else if o.newestFailure < min(o.lastProbe, c.Start) { // the latest probe has not failed yet
		usual := cmp.Or(c.Expected.Usual, c.Service.Evidence.Host().Latency, min(o.slowest, unknownLatency))
		denied.waitUntil = c.Cutoff(min(o.lastProbe, c.Start).Add(usual * 5 / 4))
	}
	return denied
}
