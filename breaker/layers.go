package breaker

import (
	"container/list"
	"errors"
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// errOpenedMeanwhile sends a call back from watchFirst to admit.
var errOpenedMeanwhile = errors.New("breaker: opened while the call was queued")

// Join adds three layers.
//
//   - PaceRefusals goes above any fallback, and keeps a refusal from coming back too soon.
//   - Admit lets each call pass or refuses it, and counts its outcome.
//   - WatchFirst sees each call's first attempt. It sends the call back to admit if the breaker opened
//     while the call was in a queue, and tells an automatic circuit how the attempt went.
func (s *state) Join(cfg Config, ch *stack.Chain) {
	if cfg.Disabled {
		return
	}
	l := &layers{cfg, s}
	ch.AddCall(stack.AtPaceRefusals, paceRefusals)
	ch.AddCall(stack.AtBreaker, l.admit)
	ch.AddAttempt(stack.AtWatchFirst, l.watchFirst)
	ch.Closed = func(tenant *stack.Tenant) bool { return s.of(tenant).Closed() }
	ch.LongestWait = max(ch.LongestWait, cfg.MaxWait)
}

type layers struct {
	cfg   Config
	state *state
}

// of returns the layers over the breaker of a call's tenant, which may be nil.
func (l *layers) of(tenant *stack.Tenant) *layers {
	if tenant == nil {
		return l
	}
	return &layers{l.cfg, l.state.of(tenant)}
}

// admission is what a call has been given by the breaker.
type admission struct {
	ticket    ticket // nil if the call's outcome counts for nothing
	whileOpen bool   // the breaker was not closed when it let the call pass
	// event is to be reported after the call's wait: the change of state that admitting it
	// made, or the refusal that it has been spared because the breaker only observes.
	event     *transport.Event
	notBefore mono.Time // of its latest denial
}

// admit runs a call if the breaker lets it pass, and counts its outcome.
func (l *layers) admit(next stack.Caller) stack.Caller {
	pass := func(c stack.Call) (r stack.Result) {
		l := l.of(c.Tenant)
		var a admission
		defer l.count(&c, &a, &r) // r is zero after a panic
		if refusal := c.Await(transport.ReasonBreakerOpen, func(again bool) stack.Ruling { return l.ask(&c, again, &a) }); refusal != nil {
			refusal.HostDown, refusal.NotBefore = errors.Is(refusal.Err, ErrOpen), a.notBefore
			return *refusal
		}
		if a.event != nil {
			c.Note(*a.event)
		}
		c.Probe = a.whileOpen
		return next(c)
	}
	return func(c stack.Call) (r stack.Result) {
		for r = pass(c); r.Err == errOpenedMeanwhile; { //nolint:errorlint // nothing wraps it
			r = pass(c)
		}
		return r
	}
}

func (l *layers) watchFirst(next stack.Sender) stack.Sender {
	return func(a stack.Attempt) (r stack.Result) {
		if a.Extra {
			return next(a)
		}
		l := l.of(a.Tenant)
		s := l.state
		if !a.Probe && !s.Closed() {
			return stack.Result{Err: errOpenedMeanwhile}
		}
		var inFlight *list.Element
		ongoing := s.outage.Load()
		if ongoing != nil && !a.Polls { // a long poll that stays in flight is no sign of a working host
			s.mu.Lock()
			inFlight = ongoing.inFlight.PushBack(mono.Now())
			s.mu.Unlock()
		}
		defer func() { // r is zero after a panic
			if inFlight != nil || stack.Blames(r.Class) {
				s.mu.Lock()
				if inFlight != nil {
					ongoing.inFlight.Remove(inFlight)
				}
				l.countFirst(&a, &r)
				note(a.Service, a.Original, s.unlock())
			}
		}()
		return next(a)
	}
}

// countFirst tells an automatic circuit of a first attempt that has failed, unless a later request has
// been answered. The call's retries may take seconds, during which every new call would be sent too.
func (l *layers) countFirst(a *stack.Attempt, r *stack.Result) {
	circuit, ok := l.state.circuit.(*automatic)
	if o := l.judge(&a.Call, r); ok && o.verdict == stack.Failed && o.sent >= circuit.newestSuccess {
		circuit.fail(failedRequest{req: a.Req, sent: o.sent, ended: o.ended, status: r.Status(), quickest: a.Expected.Quickest})
	}
}

// ask puts c to the circuit, and fills in a.
func (l *layers) ask(c *stack.Call, again bool, a *admission) stack.Ruling {
	s, waitsUntil := l.state, l.waitsUntil(c)
	s.mu.Lock()
	var now mono.Time
	if s.state != transport.BreakerClosed { // a healthy call reads no clock
		now = mono.Now()
	}
	ticket, denied := s.circuit.admit(*c, again, waitsUntil)
	if denied == nil {
		a.ticket, a.whileOpen = ticket, s.state != transport.BreakerClosed
		a.event = s.unlock()
		return stack.Ruling{}
	}
	defer s.mu.Unlock()
	if s.onlyObserves() {
		a.event = &transport.Event{Kind: transport.KindWouldRefuse, Reason: transport.ReasonBreakerOpen, Rule: s.circuit.rule()}
		return stack.Ruling{}
	}
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	r := l.ruling(denied, waitsUntil, now)
	r.Rule, r.News, a.notBefore = s.circuit.rule(), s.changed, denied.notBefore
	return r
}

// record gives the outcome of a call to its ticket.
func (l *layers) record(service *stack.Service, req *http.Request, a *admission, o outcome) {
	s := l.state
	s.mu.Lock()
	a.ticket.record(o)
	if a.whileOpen && o.verdict != stack.Failed { // calls may be waiting for this probe's result, or for its place
		s.wake()
	}
	note(service, req, s.unlock())
}

// judge returns what r says of the host. An answer that took longer than SlowCall is a failure.
func (l *layers) judge(c *stack.Call, r *stack.Result) outcome {
	o := outcome{verdict: stack.VerdictOf(r.Class), start: c.Start, sent: r.Sent(), ended: r.Ended}
	if o.verdict == stack.Good && l.cfg.SlowCall > 0 && r.Took > l.cfg.SlowCall {
		o.verdict = stack.Failed
	}
	return o
}
