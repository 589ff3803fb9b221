package breaker

import (
	"time"

	"github.com/resilienthttp/resilienthttp/internal/evidence"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

const (
	// A kind of request is silent once several attempts have gone unanswered for silentMargin times
	// its usual latency, and at least leastSpan. It needs leastRecord earlier answers to judge by.
	leastRecord  = 10
	silentMargin = 4
	// A kind has hung once its silence is over worstSlowdown times its usual latency. So a
	// kind that usually takes 100 ms is silent after 1 s, and has hung after 2.5 s.
	worstSlowdown = 25
	longestHold   = 30 * time.Second
)

// hold keeps calls back while the host looks down, but the evidence is not yet enough
// to refuse them. Sent now, they would probably fail, and a write that fails or hangs
// can be neither repeated nor withdrawn. A call is held only for the time that it can
// spare, and is then sent. Meanwhile some calls go as probes.
type hold struct {
	nextProbe mono.Time
	hung      *evidence.Kind // a kind that had hung at the last look, or nil
}

// forBlip holds c at the start of an outage, which may still turn out to be a blip.
// The hold takes at most half the time that c can spare.
func (h *hold) forBlip(c *stack.Call, ongoing *outage) *denial {
	now, spare := mono.Now(), c.Cutoff(mono.Never).Sub(c.Start)/2
	until := min(c.Start.Add(spare), ongoing.since.Add(2*leastSpan)) // by then a failed probe has opened the breaker
	return h.deny(now, until, ongoing.rule(now))
}

// forSilence holds c if the host has stopped answering, though no call has failed yet.
//
// At first the host may only have slowed down. So only calls of the silent kind are held,
// and each is sent while it still has time for a very slow answer.
//
// Once a kind has hung, the hold covers every kind that has an attempt in flight and no answer
// to anything sent since the silence began. A call then keeps only the time for an answer from
// a recovered host. A kind that is untried since is not held: a busier kind would take every probe.
func (h *hold) forSilence(c *stack.Call) *denial {
	if silentFor(c.Expected, c.Start) == 0 && h.hung == nil {
		return nil
	}
	now, record, own := mono.Now(), &c.Service.Evidence, c.Latency()
	hung := record.Latency(h.hung)
	if !hasHung(hung, now) { // c's own kind is the next candidate
		h.hung, hung = c.Kind, own
	}
	silent, reserve := silentFor(own, now), worstSlowdown*own.UsualBefore
	if !hasHung(hung, now) {
		h.hung = nil
	} else if own.Answers > 0 && own.LastSent > hung.SilentSince && !record.Overtaken(c.Kind, hung.SilentSince) {
		silent, reserve = silentFor(hung, now), 2*own.Slowest
	}
	if silent == 0 {
		return nil
	}
	return h.deny(now, min(c.Start.Add(longestHold), c.Due().Add(-reserve)), transport.Rule{Name: transport.RuleSilence, Span: silent})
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

// deny returns a denial that holds a call until the given time. It returns nil if that
// time has come, or if a probe is due, in which case the call goes as that probe.
func (h *hold) deny(now, until mono.Time, why transport.Rule) *denial {
	switch {
	case now >= until:
		return nil
	case now >= h.nextProbe:
		h.nextProbe = now.Add(probeInterval(why.Span))
		return nil
	}
	return &denial{at: now, nextProbe: h.nextProbe, waitUntil: until, onlyHolds: true, rule: why}
}
