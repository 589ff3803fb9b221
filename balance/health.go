package balance

import (
	"cmp"
	"math"
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

const (
	// An endpoint rests once its failure streak would be less likely than this at its peers'
	// failure rate. That takes one failure if they have none, and three if 5% fail (0.05³ < 0.001).
	unlikelyStreak = 0.001
	// sureStreak is how many failures in a row rest an endpoint if the other tier can take over.
	// The backups are one tier and the other endpoints another; peers are endpoints of one tier.
	sureStreak = 3
)

// finish tells an endpoint the result of its attempt, and reports whether the call has another to try.
func (g *group) finish(t ticket, a *stack.Attempt, r *stack.Result) (untried bool) {
	now := r.Ended
	if now == 0 {
		now = mono.Now()
	}
	g.mu.Lock()
	e := t.endpoint
	e.inFlight--
	e.hung = r.Resp == nil && now >= a.Deadline
	if e.inFlight == 0 || r.Resp != nil {
		e.answerDue = 0
	}
	v := g.judge(t, a, r, now)
	var change transport.Reason
	if v != stack.Good || !g.awaitBody(t, a.Call, r) {
		change = g.record(t, v, now)
	}
	untried = r.Class != transport.Success && g.hasUntried(a.Tried)
	g.mu.Unlock()
	e.note(a.Service, a.Original, change)
	return untried
}

func (e *endpoint) note(service *stack.Service, req *http.Request, change transport.Reason) {
	if change != "" {
		service.Note(req, transport.Event{Kind: transport.KindEndpoint, Endpoint: e.name(service.Name), Reason: change})
	}
}

// judge records the latency of an attempt, and returns the verdict on it. An attempt is slow
// only in comparison with the peer that answered last: 70 ms against that peer's 10 ms, say.
func (g *group) judge(t ticket, a *stack.Attempt, r *stack.Result, now mono.Time) stack.Verdict {
	e, answered := t.endpoint, r.Class == transport.Success
	if stack.Blames(r.Class) {
		return stack.Failed
	}
	if answered && a.Kind != nil && r.Status() < http.StatusBadRequest { // quick 4xx refusals would make the peers look slow
		e.latency[a.Kind] = r.Took
	}
	peer := g.answering[0]
	if peer == e {
		peer = g.answering[1]
	}
	if peer != nil && peer.source.backup == e.source.backup {
		if usual := peer.latency[a.Kind]; usual > 0 && r.Took > clearlySlower(usual) {
			// If the peer has stalled or its latency is old, all endpoints may have slowed down together.
			peerUnknown := peer.stalled(now) || peer.lastResult < min(t.began, e.lastResult)
			if peerUnknown || answered && !e.resting && !g.canSpare(e, now) {
				return stack.Unclear
			}
			return stack.Slow
		}
	}
	if answered {
		return stack.Good
	}
	return stack.Unclear
}

// canSpare reports whether most of e's peers are taking calls, so that e may rest for being
// slow. If two busy endpoints of three rested, the third would soon be far slower than they were.
func (g *group) canSpare(e *endpoint, now mono.Time) bool {
	majority := 0
	for _, peer := range g.endpoints {
		switch {
		case peer == e, peer.source.backup != e.source.backup:
		case peer.resting, peer.stalled(now):
			majority--
		default:
			majority++
		}
	}
	return majority > 0
}

// record is the one place where an endpoint's health changes. It returns the
// reason for an event if the endpoint has begun or ended a rest.
func (g *group) record(t ticket, v stack.Verdict, now mono.Time) (change transport.Reason) {
	e := t.endpoint
	switch {
	case e.resting && !t.probe: // the attempt was sent before the rest began
		return ""
	case v == stack.Good:
		e.streak, e.badShare = 0, e.badShare-e.badShare/32
		e.goodSent, e.lastResult = max(e.goodSent, t.began), now
		if g.answering[0] != e {
			g.answering = [2]*endpoint{e, g.answering[0]}
		}
		if e.resting {
			e.resting, e.restEnd = false, now
			return transport.ReasonResumed
		}
		return ""
	case v == stack.Unclear:
		if e.resting { // the probe has shown nothing, so the next probe goes soon
			e.restEnd = now.Add(shortestRest)
		}
		return ""
	}
	// A failed probe doubles the rest only if some endpoint has answered a request sent since e's
	// last result. While none answers, rests stay short, so that all return soon after an outage.
	hostAnswers := cmp.Or(g.answering[0], e).goodSent > e.lastResult
	e.badShare += (1 - e.badShare) / 32
	if t.began < e.goodSent { // the endpoint has answered a newer request since
		return ""
	}
	e.streak, e.lastResult = e.streak+1, now
	switch {
	case e.resting:
		e.startRest(now, hostAnswers)
	case g.standsOut(e, v):
		e.startRest(now, true)
		if v == stack.Slow {
			return transport.ReasonSlow
		}
		return transport.ReasonFailing
	}
	return ""
}

// standsOut reports whether e does so much worse than its peers that it should
// rest. The last endpoint that is not resting never stands out.
func (g *group) standsOut(e *endpoint, v stack.Verdict) bool {
	var badShares, peers float64
	var wellPeer, wellOther bool // an endpoint is not resting: in e's tier, and in the other
	for _, other := range g.endpoints {
		switch {
		case other == e:
		case other.source.backup == e.source.backup:
			badShares, peers = badShares+other.badShare, peers+1
			wellPeer = wellPeer || !other.resting
		default:
			wellOther = wellOther || !other.resting
		}
	}
	if v == stack.Slow && e.streak < 2 { // any host has the odd slow answer
		return false
	}
	unlikely := wellPeer && math.Pow(badShares/peers, float64(e.streak)) < unlikelyStreak
	return unlikely || wellOther && v == stack.Failed && e.streak >= sureStreak
}
