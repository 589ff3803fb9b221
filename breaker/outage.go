package breaker

import (
	"cmp"
	"container/list"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/evidence"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// probes go every fortieth of the outage so far: every 3 s after 2 minutes.
var probes = stack.ProbeSchedule{Divisor: 40, Soonest: 100 * time.Millisecond, Latest: 30 * time.Second}

const (
	// A probe also follows so many refusals, so a busy client loses few calls once the host is back.
	refusalsPerProbe = 50
	// A refused path that has gone this many probe intervals with no probe of its own gets a probe out of turn.
	turnsMissed = 8
)

// longestRefusal is the longest that a call with no MaxWait or patience waits to be refused.
const longestRefusal = time.Second

// recentFailures is about how many failures tell how long the next would take.
const recentFailures = 16

// batchProbe is the longest that waiting calls go without a probe after a plain 500. The failures may
// be a run of bad items, each of which holds up the batch until it has gone as a probe: 5 s for 20 items.
const batchProbe = 250 * time.Millisecond

// longestWork is how long an attempt with no answer counts as a sign that the host is working on it.
const longestWork = 30 * time.Second

// outage is the failures since the last success, and the rules for an open breaker.
type outage struct {
	since mono.Time // when the first attempt to fail was sent

	failures      int
	suspects      suspects
	newestFailure mono.Time     // when the newest failed attempt was sent
	slowest       time.Duration // of the failures
	usual         evidence.Mean // how long the recent failures took
	plain500      bool          // the latest failure was a plain 500
	inFlight      list.List     // when each first attempt in flight was sent, as a mono.Time, oldest first; none from before the outage

	open      bool
	probing   bool // a probe has gone since the last failure
	nextProbe mono.Time
	lastProbe mono.Time
	refusals  int // since lastProbe
}

// failedRequest is a first attempt, or a response body, that has failed.
type failedRequest struct {
	req         *http.Request
	sent, ended mono.Time
	status      int           // 0 if there was no response, or if its body failed
	quickest    time.Duration // of the answers that such requests have had, or 0
}

func (o *outage) add(f failedRequest) {
	o.failures++
	o.suspects.add(f.req, f.status)
	o.slowest = max(o.slowest, f.ended.Sub(f.sent))
	o.usual.Add(f.ended.Sub(f.sent), recentFailures)
	o.plain500 = f.status == http.StatusInternalServerError
	o.newestFailure = max(o.newestFailure, f.sent)
	o.probing = false
}

// admit decides on c while the breaker is open. With no denial c passes, as a probe or as an ordinary call.
// Here a part of the host is the condemned method, path or URL that c falls under; see [suspects].
func (o *outage) admit(c *stack.Call, again bool, waitsUntil mono.Time) (probe bool, denied *denial) {
	now, part := mono.Now(), o.suspects.condemned(c.Req)
	switch {
	case o.probeIsDue(c, part, now):
		o.probe(part, now)
		return true, nil
	case part == nil: // c is not like the calls that have failed
		return false, nil
	case o.mayBeWorking(now) && now >= waitsUntil: // the host seems to be back, and c cannot wait to be sure
		return false, nil
	}
	if !again {
		o.refusals++
	}
	if o.plain500 && now < waitsUntil {
		o.nextProbe = min(o.nextProbe, now.Add(batchProbe))
	}
	denied = &denial{nextProbe: turnToProbe(c, o.nextProbe), probing: o.probing, line: part.lines.of(c)}
	denied.waitUntil, denied.notBefore = o.delays(c)
	return false, denied
}

// probeIsDue reports whether c should go as a probe. A part of the host that has long had no
// probe gets one out of turn, since the rest may be failing only because that part is refused.
// If /login has recovered but is never probed, every other call goes on failing for want of a token.
func (o *outage) probeIsDue(c *stack.Call, part *suspect, now mono.Time) bool {
	var unprobed time.Duration
	if part != nil {
		part.probed = cmp.Or(part.probed, now)
		unprobed = now.Sub(part.probed)
	}
	if turn := turnToProbe(c, o.nextProbe); turn != o.nextProbe { // c lets other calls go first
		return now >= turn || unprobed >= 2*probes.Latest
	}
	return now >= o.nextProbe || o.refusals >= refusalsPerProbe || unprobed >= turnsMissed*probes.Interval(now.Sub(o.since))
}

// probe notes that a call for the given part of the host, which may be nil, goes as a probe.
func (o *outage) probe(part *suspect, now mono.Time) {
	if part != nil {
		part.probed = now
	}
	o.probing, o.refusals = true, 0
	o.lastProbe, o.nextProbe = now, now.Add(probes.Interval(now.Sub(o.since)))
}

// mayBeWorking reports whether an attempt has been in flight for twice as long as the slowest failure. If
// failures come in 3 ms and an attempt is 2 s old, the host is probably working on it.
func (o *outage) mayBeWorking(now mono.Time) bool {
	for e := o.inFlight.Front(); e != nil; e = o.inFlight.Front() {
		if age := now.Sub(e.Value.(mono.Time)); age < longestWork {
			return age > o.longerThanFailures()
		}
		o.inFlight.Remove(e)
	}
	return false
}

func (o *outage) longerThanFailures() time.Duration { return 2*o.slowest + time.Millisecond }

// delays returns how long a denied call takes to be refused, even with no MaxWait or patience.
//
// The refusal takes as long as a failure would, so that workers who take the next item as soon as a call
// ends go no faster than with a plain client. But it takes no longer than an answer would, so that
// a server whose calls are refused needs no more workers than while the host is well. If answers
// take 80 ms, a refusal takes 30 ms after failures of 30 ms, and 80 ms after failures of 5 s.
func (o *outage) delays(c *stack.Call) (waitUntil, notBefore mono.Time) {
	// If the host has never answered, a probe that outlasts the failures is the first sign of an answer.
	answerTakes := cmp.Or(c.Expected.Usual, c.Service.Evidence.Host().Latency, o.longerThanFailures())
	notBefore = min(c.Start.Add(min(o.usual.Value, answerTakes, longestRefusal)), c.LastMoment())

	// The latest probe may be about to close the breaker, so c waits for as long as that probe's answer should take.
	if probed := min(o.lastProbe, c.Start); probed > o.newestFailure && !c.MayGetFallback() {
		waitUntil = c.Cutoff(min(probed.Add(answerTakes*5/4), c.Start.Add(longestRefusal)))
	}
	return waitUntil, notBefore
}
