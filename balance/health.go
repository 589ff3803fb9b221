package balance

import (
	"cmp"
	"math"
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/evidence"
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
	// smallBody is the longest body that is no load. It fits in the socket's buffers, so the endpoint is done with it.
	smallBody = 64 << 10
)

// finish tells an endpoint the result of its attempt, and reports whether the call has another to try.
func (s *state) finish(t ticket, a *stack.Attempt, r *stack.Result) (untried bool) {
	now := r.Ended
	if now == 0 {
		now = mono.Now()
	}
	s.mu.Lock()
	e := t.endpoint
	e.inFlight--
	e.hung = r.Resp == nil && now >= a.Deadline
	if e.inFlight == 0 || r.Resp != nil {
		e.answerDue = 0
	}
	e.count(a, r, now)
	v := s.judge(t, a, r, now)
	var change transport.Reason
	if v != stack.Good || !s.awaitBody(t, a.Call, r) {
		change = s.record(t, v, now)
	}
	if r.Body == body.Stream || r.Body == body.Ordinary && (r.Resp.ContentLength <= 0 || r.Resp.ContentLength > smallBody) {
		e.bodies.Add(1)
		a.Watch(r).OnEnd(&e.bodies)
	}
	untried = r.Class != transport.Success && s.hasUntried(a.Tried)
	s.mu.Unlock()
	e.note(a.Service, a.Original, change)
	return untried
}

// count adds a result to the totals of e, and to its record for that kind of request.
func (e *endpoint) count(a *stack.Attempt, r *stack.Result, now mono.Time) {
	failed := stack.Blames(r.Class) || r.Class == transport.Throttled
	e.attempts += int(r.Sends)
	if failed {
		e.failures++
	} else if r.Resp != nil {
		e.answers, e.answerTime = e.answers+1, e.answerTime+r.Took
	}
	if e.kinds == nil {
		e.kinds = map[*evidence.Kind]kindRecord{}
	}
	switch {
	case failed, r.Status() >= http.StatusBadRequest: // its latency is not kept, since that would make the peers look slow
		k := e.kinds[a.Kind]
		k.refusals, k.refused = k.refusals+1, now
		e.kinds[a.Kind] = k
	case r.Resp != nil:
		e.kinds[a.Kind] = kindRecord{latency: r.Took}
	}
}

func (e *endpoint) note(service *stack.Service, req *http.Request, change transport.Reason) {
	if change != "" {
		service.Note(req, transport.Event{Kind: transport.KindEndpoint, Endpoint: e.name(service.Name), Reason: change})
	}
}

// judge returns the verdict on an attempt. An attempt is slow
// only in comparison with the peer that answered last: 70 ms against that peer's 10 ms, say.
func (s *state) judge(t ticket, a *stack.Attempt, r *stack.Result, now mono.Time) stack.Verdict {
	e, answered := t.endpoint, r.Class == transport.Success
	if stack.Blames(r.Class) {
		return stack.Failed
	}
	peer := s.answering[0]
	if peer == e {
		peer = s.answering[1]
	}
	if peer != nil && a.Kind != nil && peer.source.backup == e.source.backup {
		if usual := peer.kinds[a.Kind].latency; usual > 0 && r.Took > clearlySlower(usual) {
			// If the peer has stalled or its latency is old, all endpoints may have slowed down together.
			peerUnknown := peer.stalled(now) || peer.lastResult < min(t.began, e.lastResult)
			// A stream's load lies after its headers, so to rest its endpoint for those could overload the others.
			needed := answered && !e.resting && (r.Body == body.Stream || !s.canSpare(e, now))
			if peerUnknown || needed {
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
func (s *state) canSpare(e *endpoint, now mono.Time) bool {
	majority := 0
	for _, peer := range s.endpoints {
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
func (s *state) record(t ticket, v stack.Verdict, now mono.Time) (change transport.Reason) {
	e := t.endpoint
	switch {
	case e.resting && !t.probe: // the attempt was sent before the rest began
		return ""
	case v == stack.Good:
		e.streak, e.badShare = 0, e.badShare-e.badShare/32
		e.goodSent, e.lastResult = max(e.goodSent, t.began), now
		if s.answering[0] != e {
			s.answering = [2]*endpoint{e, s.answering[0]}
		}
		if e.resting {
			e.resting, e.restEnd = false, now
			s.listResting()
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
	hostAnswers := cmp.Or(s.answering[0], e).goodSent > e.lastResult
	e.badShare += (1 - e.badShare) / 32
	if t.began < e.goodSent { // the endpoint has answered a newer request since
		return ""
	}
	e.streak, e.lastResult = e.streak+1, now
	switch {
	case e.resting:
		e.startRest(now, hostAnswers)
	case s.standsOut(e, v):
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
func (s *state) standsOut(e *endpoint, v stack.Verdict) bool {
	var badShares, peers float64
	var wellPeer, wellOther bool // an endpoint is not resting: in e's tier, and in the other
	for _, other := range s.endpoints {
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

// awaitBody arranges to hear how the body of a good answer ends. It reports true if the
// verdict must wait for that, because the endpoint's bodies have lately failed.
func (s *state) awaitBody(t ticket, c stack.Call, r *stack.Result) bool {
	if !t.endpoint.doubt.Holds() {
		c.Audit(r, t.endpoint)
		return false
	}
	return c.Audit(r, stack.HookFunc(t.audit))
}

// BodyEnded implements stack.Hook, for an answer that has been counted as good. A failure is
// dated now, so that newer answers do not excuse it: their bodies may fail too.
func (e *endpoint) BodyEnded(body *stack.Tail, class transport.Class) {
	if stack.Blames(class) {
		ticket{endpoint: e, began: mono.Now()}.audit(body, class)
	}
}

func (t ticket) audit(body *stack.Tail, class transport.Class) {
	e, s, v := t.endpoint, t.endpoint.source.state, stack.VerdictOf(class)
	e.doubt.Add(class)
	s.mu.Lock()
	if v == stack.Failed {
		e.failures++
	}
	change := s.record(t, v, mono.Now())
	s.mu.Unlock()
	e.note(body.Service, body.Original, change)
}
