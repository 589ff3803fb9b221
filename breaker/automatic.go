package breaker

import (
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
// After the host is back, an open breaker goes on refusing calls until a probe has been answered, so
// opening costs more at a slow host. The failures must therefore also span leastLatencies times the
// quickest answer to such a request: 12 s if that took 2 s.
const (
	leastLatencies = 6
	leastFailures  = 5
	leastSpan      = time.Second
	silentGaps     = 8
)

// recentGaps is about how many gaps between successes the usual gap covers.
const recentGaps = 128

// automatic is the circuit of a breaker with no numbers set. It refuses a call only
// when the host has stopped answering, and the call is like those that have failed.
type automatic struct {
	lastSuccess   mono.Time     // when the latest success ended
	newestSuccess mono.Time     // when the newest successful attempt was sent
	gap           evidence.Mean // the usual time between two successes

	outage *outage // nil unless a call has failed since the last success
}

func (a *automatic) admit(c stack.Call, again bool, waitsUntil mono.Time) (ticket, *denial) {
	if !a.isOpen() {
		return a, nil
	}
	switch probe, denied := a.outage.admit(&c, again, waitsUntil); {
	case denied != nil:
		return nil, denied
	case probe:
		return automaticProbe{a}, nil
	}
	return a, nil
}

func (a *automatic) isOpen() bool { return a.outage != nil && a.outage.open }

// stopped reports whether the host has stopped answering. It does not ask how long the outage has lasted.
func (a *automatic) stopped(now mono.Time) bool {
	return a.outage.failures >= leastFailures && now.Sub(a.lastSuccess) >= silentGaps*a.gap.Value && !a.outage.mayBeWorking(now)
}

// record implements ticket, for every call but a probe. It takes in only successes,
// since a failure has gone to fail already, before the call's retries.
func (a *automatic) record(o outcome) {
	// A slow answer to a request from before the outage does not end the outage.
	predatesOutage := a.outage != nil && o.sent < a.outage.since
	if o.verdict != stack.Good || predatesOutage {
		return
	}
	if a.lastSuccess != 0 && !a.isOpen() { // the time spent open is no usual gap
		a.gap.Add(max(o.sent.Sub(a.newestSuccess), 0), recentGaps)
	}
	a.lastSuccess = max(a.lastSuccess, o.ended)
	a.newestSuccess = max(a.newestSuccess, o.sent)
	a.outage = nil
}

// automaticProbe is the ticket of a call that goes as a probe.
type automaticProbe struct{ circuit *automatic }

func (p automaticProbe) record(o outcome) {
	if ongoing := p.circuit.outage; o.verdict == stack.Unclear && ongoing != nil {
		// The probe proved nothing, so the next call may probe at once.
		ongoing.nextProbe = min(ongoing.nextProbe, mono.Now())
		ongoing.lastProbe = 0
	}
	p.circuit.record(o)
}

// fail adds f to the outage, and opens the breaker if the host has stopped answering.
func (a *automatic) fail(f failedRequest) {
	if a.outage == nil {
		a.outage = &outage{since: f.sent}
	}
	ongoing, now := a.outage, mono.Now()
	ongoing.add(f)
	down := now.Sub(ongoing.since)
	if !ongoing.open && down >= max(leastSpan, leastLatencies*f.quickest) && a.stopped(now) {
		ongoing.open = true
		ongoing.nextProbe = now.Add(probes.Interval(down))
	}
}

func (a *automatic) status() (transport.BreakerState, mono.Time) {
	switch {
	case !a.isOpen():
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
	return transport.Rule{Name: transport.RuleOutage, Count: a.outage.failures, Span: mono.Now().Sub(a.outage.since)}
}
