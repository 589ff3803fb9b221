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
// For a host that answered every 2 s, that takes 16 s. Retries ride out a shorter blip.
const (
	leastFailures = 5
	leastSpan     = time.Second
	silentGaps    = 8
)

// automatic is the circuit of a breaker with no numbers set. It refuses a call only
// when the host has stopped answering, and the call is like those that have failed.
type automatic struct {
	calls    int64 // those in flight at the last success, and all that have come since
	inFlight int64
	// peakInFlight is the most calls that were lately in flight at a success. It fades by 0.1% with each.
	peakInFlight float64

	lastSuccess   mono.Time
	newestSuccess mono.Time     // when the newest successful attempt was sent
	gap           evidence.Mean // the usual time between two successes

	hold   hold
	outage *outage // nil unless a call has failed since the last success
}

func (a *automatic) admit(c stack.Call, again bool) (t ticket, denied *denial) {
	if !again {
		a.calls++
	}
	t.passed = a.outage != nil && a.outage.open
	if t.passed {
		t.probe, denied = a.outage.admit(&c, again, a.inFlight)
	}
	if denied == nil && !t.probe {
		denied = a.holdBack(&c)
	}
	if denied != nil {
		return ticket{}, denied
	}
	t.issuer, a.inFlight = a, a.inFlight+1
	return t, nil
}

// holdBack returns a denial if c should wait for more evidence. A call that has a fallback answer never waits.
func (a *automatic) holdBack(c *stack.Call) (denied *denial) {
	// A run of plain 500s adds nothing to the failure streak, since it more often means bad requests than an outage.
	if ongoing := a.outage; ongoing != nil && a.stopped(mono.Now()) && ongoing.failedPart(c) != nil &&
		c.Service.Evidence.Host().Streak >= leastFailures {
		denied = a.hold.forBlip(c, ongoing)
	}
	if denied == nil {
		denied = a.hold.forSilence(c)
	}
	if denied != nil && c.HasFallbackAnswer() {
		return nil
	}
	return denied
}

// stopped reports whether the host has stopped answering, in an outage that may be very young.
func (a *automatic) stopped(now mono.Time) bool {
	return a.outage.failures >= leastFailures && now.Sub(a.lastSuccess) >= silentGaps*a.gap.Value && !a.outage.mayBeWorking(now)
}

func (a *automatic) record(t ticket, o outcome) {
	switch ongoing := a.outage; {
	case o.verdict == success && (ongoing == nil || o.sent >= ongoing.since): // a slow answer from before the failures does not end them
		a.succeed(o)
	case o.verdict == neither && t.probe && ongoing != nil: // the probe proved nothing, so the next call may probe
		ongoing.nextProbe, ongoing.lastProbe = min(ongoing.nextProbe, mono.Now()), 0
	}
	a.inFlight--
}

func (a *automatic) succeed(o outcome) {
	if a.lastSuccess != 0 && (a.outage == nil || !a.outage.open) { // an outage is no usual gap
		a.gap.Add(max(o.sent.Sub(a.newestSuccess), 0), 128)
	}
	a.lastSuccess, a.newestSuccess = max(a.lastSuccess, o.ended), max(a.newestSuccess, o.sent)
	a.outage, a.calls = nil, a.inFlight-1 // inFlight still counts this call
	a.peakInFlight = max(a.peakInFlight*(1-1.0/1024), float64(a.inFlight))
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

// bodyFailed counts the failure even if a later request has been answered, whose body may yet fail too.
func (a *automatic) bodyFailed(req *http.Request, o outcome, _ bool) { a.fail(req, o) }

func (a *automatic) fail(req *http.Request, o outcome) {
	if a.outage == nil {
		a.outage = &outage{since: o.sent, onlyDeadlines: true}
	}
	ongoing, now := a.outage, mono.Now()
	ongoing.add(req, o)
	down := now.Sub(ongoing.since)
	if !ongoing.open && down >= leastSpan && a.stopped(now) {
		ongoing.open, ongoing.nextProbe = true, now.Add(probeInterval(down))
		ongoing.callers = newCallers(a.callRate(ongoing, down), a.peakInFlight)
	}
}

// callRate returns how many calls a second would come if none were refused.
func (a *automatic) callRate(ongoing *outage, down time.Duration) float64 {
	calls := float64(a.calls)
	perSecond := (calls + 2*math.Sqrt(calls)) / down.Seconds() // a small count may be low by chance
	if ongoing.onlyDeadlines {                                 // the calls that are still in flight came within one deadline
		perSecond = max(calls-float64(ongoing.failures), 1) / ongoing.slowest.Seconds()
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
