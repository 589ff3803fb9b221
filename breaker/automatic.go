package breaker

import (
	"container/list"
	"math"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/evidence"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// The breaker opens after leastFailures failed calls that span leastSpan, once
// nothing has succeeded for silentGaps times the usual gap between successes.
// Retries ride out a shorter blip.
const (
	leastFailures = 5
	leastSpan     = time.Second
	silentGaps    = 8
)

// automatic is the circuit of a breaker with no numbers set. It refuses a call only
// when the host has stopped answering, and the call is like those that have failed.
type automatic struct {
	calls, inFlight int64 // the first counts those that had not ended at the last success, and all since
	// crowd is the most calls that were lately in flight while the host was well.
	crowd float64

	lastSuccess   mono.Time
	newestSuccess mono.Time     // when the newest successful attempt was sent
	gap           evidence.Mean // the usual time between two successes

	hold   hold
	outage *outage // nil unless a call has failed since the last success
}

func (a *automatic) admit(c stack.Call, again bool) (t ticket, no *denial) {
	if !again {
		a.calls++
	}
	if t.passed = a.outage != nil && a.outage.open; t.passed {
		t.probe, no = a.outage.admit(&c, again)
	}
	if no == nil && !t.probe {
		no = a.holdBack(&c)
	}
	if no != nil {
		return ticket{}, no
	}
	t.issuer, a.inFlight = a, a.inFlight+1
	return t, nil
}

// holdBack returns a denial if c should wait for more evidence. A call that has a fallback answer never waits.
func (a *automatic) holdBack(c *stack.Call) (no *denial) {
	// A run of plain 500s adds nothing to the streak. It is more often a run of bad items than an outage.
	if out := a.outage; out != nil && !out.open && a.stopped(mono.Now()) && out.likeTheFailed(c) != nil &&
		c.Service.Evidence.Host().Streak >= leastFailures {
		no = a.hold.forBlip(c, out)
	}
	if no == nil {
		no = a.hold.forSilence(c)
	}
	if no != nil && c.HasFallbackAnswer() {
		return nil
	}
	return no
}

// stopped reports whether the host has stopped answering, in an outage that may be very young.
func (a *automatic) stopped(now mono.Time) bool {
	return a.outage.failures >= leastFailures && now.Sub(a.lastSuccess) >= silentGaps*a.gap.Value && !a.outage.mayBeWorking(now)
}

func (a *automatic) record(t ticket, o outcome) {
	switch out := a.outage; {
	case o.verdict == success && (out == nil || o.sent >= out.since): // a slow answer from before the failures does not end them
		a.succeed(o)
	case o.verdict == neither && t.probe && out != nil: // it proved nothing, so the next call may probe
		out.nextProbe, out.lastProbe = min(out.nextProbe, mono.Now()), 0
	}
	a.inFlight--
}

func (a *automatic) succeed(o outcome) {
	if a.lastSuccess != 0 && (a.outage == nil || !a.outage.open) { // an outage is no usual gap
		a.gap.Add(max(o.sent.Sub(a.newestSuccess), 0), 128)
	}
	a.lastSuccess, a.newestSuccess, a.outage = max(a.lastSuccess, o.ended), max(a.newestSuccess, o.sent), nil
	a.calls, a.crowd = a.inFlight-1, max(a.crowd*(1-1.0/1024), float64(a.inFlight))
}

func (a *automatic) troubled() bool { return a.outage != nil }

func (a *automatic) beginFirst() *list.Element {
	if a.outage == nil {
		return nil
	}
	return a.outage.inFlight.PushBack(mono.Now())
}

// endFirst counts a call as soon as its first attempt fails. Its retries may take
// seconds, during which every new call would be sent too.
func (a *automatic) endFirst(begun *list.Element, req *http.Request, o outcome) {
	if begun != nil && a.outage != nil {
		a.outage.inFlight.Remove(begun) // which does nothing if it belongs to an earlier outage
	}
	if o.verdict == failure && o.sent >= a.newestSuccess { // no later request has been answered
		a.fail(req, o)
	}
}

// bodyFailed counts a body whatever has been answered since, because that may have been headers alone.
func (a *automatic) bodyFailed(req *http.Request, o outcome, _ bool) { a.fail(req, o) }

func (a *automatic) fail(req *http.Request, o outcome) {
	if a.outage == nil {
		a.outage = &outage{since: o.sent, onlyDeadlines: true}
	}
	out, now := a.outage, mono.Now()
	out.add(req, o)
	down := now.Sub(out.since)
	if !out.open && down >= leastSpan && a.stopped(now) {
		out.open, out.nextProbe = true, now.Add(probeInterval(down))
		out.callers = newCallers(a.callRate(out, down), a.crowd)
	}
}

// callRate returns how many calls a second would come if none were refused.
func (a *automatic) callRate(out *outage, down time.Duration) float64 {
	calls := float64(a.calls)
	perSecond := (calls + 2*math.Sqrt(calls)) / down.Seconds() // a small count may be low by chance
	if out.onlyDeadlines {                                     // the calls that are still out came within one deadline
		perSecond = max(calls-float64(out.failures), 1) / out.slowest.Seconds()
	}
	if a.gap.Value > 0 {
		perSecond = min(perSecond, 1/a.gap.Value.Seconds())
	}
	return perSecond
}

func (a *automatic) status() (transport.BreakerState, mono.Time) {
	switch {
	case a.outage == nil || !a.outage.open:
		return transport.BreakerClosed, mono.Never
	case a.outage.probing:
		return transport.BreakerHalfOpen, a.outage.nextProbe
	}
	return transport.BreakerOpen, a.outage.nextProbe
}

func (a *automatic) rule() transport.Rule {
	if a.outage == nil {
		return transport.Rule{Name: transport.RuleRecovered}
	}
	return a.outage.rule(mono.Now())
}
