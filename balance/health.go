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
	// An endpoint rests once its streak of bad results is less likely than this at
	// its peers' rate. That takes one failure if they have none, and three if 5% fail.
	chance = 0.001
	// sureStreak is how many failures in a row rest an endpoint while a backup can take over.
	sureStreak = 3
)

// verdict is what one result says of its endpoint.
type verdict int

const (
	unclear verdict = iota
	good
	slow
	failed
)

// finish tells an endpoint the result of its attempt, and reports whether the call has another to try.
func (g *group) finish(t ticket, a *stack.Attempt, r *stack.Result) (untried bool) {
	now := r.Ended
	if now == 0 {
		now = mono.Now()
	}
	g.mu.Lock()
	e := t.endpoint
	if e.inFlight--; e.inFlight == 0 || r.Resp != nil {
		e.answerDue = 0
	}
	v := g.judge(t, a, r, now)
	var change transport.Reason
	if v != good || !g.awaitBody(t, a.Call, r) {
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

// judge returns the verdict on an attempt. It is slow only beside the peer that answered last:
// 70 ms against that peer's 10 ms, say. If the peer has stalled, or has not answered since this
// endpoint last did, all may have slowed down together, and the verdict is unclear.
func (g *group) judge(t ticket, a *stack.Attempt, r *stack.Result, now mono.Time) verdict {
	e, answered := t.endpoint, r.Class == transport.Success
	if stack.Blames(r.Class) {
		return failed
	}
	if answered && a.Kind != nil && r.Status() < http.StatusBadRequest { // or one that refuses everything at once would set the pace
		e.latency[a.Kind] = r.Took
	}
	peer := g.answering[0]
	if peer == e {
		peer = g.answering[1]
	}
	if peer != nil && peer.source.backup == e.source.backup {
		if usual := peer.latency[a.Kind]; usual > 0 && r.Took > clearlySlower(usual) {
			if peer.stalled(now) || peer.lastResult < min(t.began, e.lastResult) || answered && !e.resting && !g.canSpare(e, now) {
				return unclear
			}
			return slow
		}
	}
	if answered {
		return good
	}
	return unclear
}

// canSpare reports whether most of e's peers are taking calls. If most endpoints rested
// for having a queue, the one with none would soon have a far longer one.
func (g *group) canSpare(e *endpoint, now mono.Time) bool {
	lead := 0
	for _, peer := range g.endpoints {
		switch {
		case peer == e, peer.source.backup != e.source.backup:
		case peer.resting, peer.stalled(now):
			lead--
		default:
			lead++
		}
	}
	return lead > 0
}

// record is the one place where an endpoint's health changes. It returns the
// reason for an event if the endpoint has begun or ended a rest.
func (g *group) record(t ticket, v verdict, now mono.Time) (change transport.Reason) {
	e := t.endpoint
	switch {
	case e.resting && !t.probe: // the attempt was sent before the rest began
		return ""
	case v == good:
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
	case v == unclear:
		if e.resting { // the probe has shown nothing, so another goes soon
			e.restEnd = now.Add(shortestRest)
		}
		return ""
	}
	// While nothing answers, rests stay short, so that all return soon after an outage.
	peerAnswers := cmp.Or(g.answering[0], e).goodSent > e.lastResult
	e.badShare += (1 - e.badShare) / 32
	if t.began < e.goodSent { // the endpoint has answered a newer request since
		return ""
	}
	e.streak, e.lastResult = e.streak+1, now
	switch {
	case e.resting:
		e.startRest(now, peerAnswers)
	case g.standsOut(e, v):
		e.startRest(now, true)
		if v == slow {
			return transport.ReasonSlow
		}
		return transport.ReasonFailing
	}
	return ""
}

// standsOut reports whether e does so much worse than its peers that it should
// rest. The last endpoint that is well never does.
func (g *group) standsOut(e *endpoint, v verdict) bool {
	var badShares, peers float64
	var wellPeer, wellOther bool // backups are peers of each other, and so are the rest
	for _, other := range g.endpoints {
		switch {
		case other == e:
		case other.source.backup == e.source.backup:
			badShares, peers, wellPeer = badShares+other.badShare, peers+1, wellPeer || !other.resting
		default:
			wellOther = wellOther || !other.resting
		}
	}
	if v == slow && e.streak < 2 { // any host has the odd slow answer
		return false
	}
	return wellPeer && math.Pow(badShares/peers, float64(e.streak)) < chance || wellOther && v == failed && e.streak >= sureStreak
}
