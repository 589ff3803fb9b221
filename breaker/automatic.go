package breaker

import (
	"container/list"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/evidence"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// The breaker opens after leastFailures failed calls that span leastSpan, once
// nothing has succeeded for silentGaps times the usual gap between successes.
// For a host that answered every 2 s, that takes 16 s.
//
// An open breaker goes on refusing calls for as long as a probe's answer takes, although the
// host is back. So the failures must also span leastLatencies times the quickest answer to such a request.
const (
	leastLatencies = 6
	leastFailures  = 5
	leastSpan      = time.Second
	silentGaps     = 8
)

// automatic is the circuit of a breaker with no numbers set. It refuses a call only
// when the host has stopped answering, and the call is like those that have failed.
type automatic struct {
	lastSuccess   mono.Time
	newestSuccess mono.Time     // when the newest successful attempt was sent
	gap           evidence.Mean // the usual time between two successes

	outage *outage // nil unless a call has failed since the last success
}

func (a *automatic) admit(c stack.Call, again bool, waitsUntil mono.Time) (t ticket, denied *denial) {
	t.issuer, t.passed = a, a.outage != nil && a.outage.open
	if t.passed {
		t.probe, denied = a.outage.admit(&c, again, waitsUntil)
	}
	if denied != nil {
		return ticket{}, denied
	}
	return t, nil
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
}

func (a *automatic) succeed(o outcome) {
	if a.lastSuccess != 0 && (a.outage == nil || !a.outage.open) { // an outage is no usual gap
		a.gap.Add(max(o.sent.Sub(a.newestSuccess), 0), 128)
	}
	a.lastSuccess, a.newestSuccess = max(a.lastSuccess, o.ended), max(a.newestSuccess, o.sent)
	a.outage = nil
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
		a.outage = &outage{since: o.sent}
	}
	ongoing, now := a.outage, mono.Now()
	ongoing.add(req, o)
	down := now.Sub(ongoing.since)
	if !ongoing.open && down >= max(leastSpan, leastLatencies*o.quickest) && a.stopped(now) {
		ongoing.open, ongoing.nextProbe = true, now.Add(probeInterval(down))
	}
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
