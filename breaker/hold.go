package breaker

import (
	"time"

	"github.com/resilienthttp/resilienthttp/internal/evidence"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

const (
	// A kind of request with a record of leastRecord answers has gone silent when its attempts
	// in flight have taken silentMargin times the usual, and leastSpan.
	leastRecord  = 10
	silentMargin = 4
	// worstSlowdown is how many times slower than usual a host may be, and still be working.
	worstSlowdown = 25
	longestHold   = 30 * time.Second
)

// hold keeps calls back while the host looks down, but the evidence is not yet enough
// to refuse them. Sent now, they would probably fail, and a write that fails or hangs
// can be neither repeated nor withdrawn. A call is held only for the time that it can
// spare, and is then sent. Meanwhile some calls go as probes.
type hold struct {
	nextProbe mono.Time
	hung      *evidence.Kind // has been silent for longer than any slowdown explains; or nil
}

// forBlip holds c in the first second of an outage, which may still turn out to be a blip.
func (h *hold) forBlip(c *stack.Call, out *outage) *denial {
	now, spare := mono.Now(), c.Cutoff(mono.Never).Sub(c.Start)/2
	until := min(c.Start.Add(spare), out.since.Add(2*leastSpan)) // by then a failed probe has opened the breaker
	return h.deny(now, until, out.rule(now))
}

// forSilence holds c if the host has stopped answering, though no call has failed yet.
//
// At first the host may only have slowed down, so just the silent kind is held, and
// left time for a very slow answer. Once a kind has hung, so has every other that has
// been tried since and not answered, and a call needs time only for a usual answer after the
// recovery. An untried kind must not wait: a busier one would take every probe.
func (h *hold) forSilence(c *stack.Call) *denial {
	if silentFor(c.Expected, c.Start) == 0 && h.hung == nil {
		return nil
	}
	now, record, own := mono.Now(), &c.Service.Evidence, c.Latency()
	hung := record.Latency(h.hung)
	if !hasHung(hung, now) {
		h.hung, hung = c.Kind, own
	}
	silent, needs := silentFor(own, now), worstSlowdown*own.UsualBefore
	if !hasHung(hung, now) {
		h.hung = nil
	} else if own.Answers > 0 && own.LastSent > hung.SilentSince && !record.Overtaken(c.Kind, hung.SilentSince) {
		silent, needs = silentFor(hung, now), 2*own.Slowest
	}
	if silent == 0 {
		return nil
	}
	return h.deny(now, min(c.Start.Add(longestHold), c.Deadline.Add(-needs)), transport.Rule{Name: transport.RuleSilence, Span: silent})
}

// silentFor returns how long a kind has been silent, or 0 if it is not.
func silentFor(l evidence.Latency, now mono.Time) time.Duration {
	silent := now.Sub(l.SilentSince)
	if l.SilentSince == 0 || l.Answers < leastRecord || l.UsualBefore == 0 || silent < max(leastSpan, silentMargin*l.UsualBefore) {
		return 0
	}
	return silent
}

func hasHung(l evidence.Latency, now mono.Time) bool {
	return silentFor(l, now) > worstSlowdown*l.UsualBefore
}

// deny returns a denial that holds a call until the given time, unless that has come or the call is to probe.
func (h *hold) deny(now, until mono.Time, why transport.Rule) *denial {
	switch {
	case now >= until:
		return nil
	case now >= h.nextProbe:
		h.nextProbe = now.Add(probeInterval(why.Span))
		return nil
	}
	return &denial{at: now, until: h.nextProbe, patience: until, holds: true, rule: why}
}
