package breaker

import (
	"container/list"
	"errors"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// errOpenedMeanwhile sends a call back from the second layer to the first.
var errOpenedMeanwhile = errors.New("breaker: opened while the call was queued")

// Layers makes s adopt cfg, and returns its two layers. The call layer admits each
// call and counts its outcome. The attempt layer sends back a call that has been in
// a queue while the breaker opened, and reports a first attempt that fails.
func Layers(cfg Config, s *State) (stack.CallLayer, stack.AttemptLayer) {
	if s.configure(cfg); cfg.Disabled {
		return nil, nil
	}
	l := &layers{cfg, s}
	return l.admit, l.watchFirst
}

type layers struct {
	cfg   Config
	state *State
}

func (l *layers) admit(next stack.Caller) stack.Caller {
	return func(c stack.Call) stack.Result {
		for {
			if r := l.try(c, next); r.Err != errOpenedMeanwhile { //nolint:errorlint // nothing wraps it
				return r
			}
		}
	}
}

func (l *layers) watchFirst(next stack.Sender) stack.Sender {
	return func(a stack.Attempt) (r stack.Result) {
		if a.Number > 1 {
			return next(a)
		}
		if !a.Probe && !l.state.Closed() {
			return stack.Result{Err: errOpenedMeanwhile}
		}
		s := l.state
		var begun *list.Element
		if s.troubled.Load() && !a.Polls { // a long poll outlives any failure, and shows nothing by that
			s.step(func() { begun = s.circuit.beginFirst() })
		}
		defer func() { // r is zero after a panic
			if o := l.judge(a.Call, &r); begun != nil || o.verdict == failure {
				note(a.Service, a.Original, s.step(func() { s.circuit.endFirst(begun, a.Req, o) }))
			}
		}()
		return next(a)
	}
}

func (l *layers) try(c stack.Call, next stack.Caller) (r stack.Result) {
	v := l.ask(c, false)
	var waited wait
	for v.denial != nil && !v.observed {
		if refusal := l.wait(c, &v, &waited); refusal.Err != nil {
			return refusal
		}
		v = l.ask(c, true)
	}
	defer func() { l.count(c, v.ticket, &r) }() // r is zero after a panic
	waited.note(c)
	if note(c.Service, c.Original, v.change); v.observed && !v.denial.holds {
		c.Note(transport.Event{Kind: transport.KindWouldRefuse, Reason: transport.ReasonBreakerOpen, Rule: v.denial.rule})
	}
	c.Probe = v.ticket.passed
	return next(c)
}

// ruling is the breaker's answer to a call.
type ruling struct {
	ticket   ticket
	change   change
	denial   *denial
	observed bool            // the denial is only reported
	changed  <-chan struct{} // closed when the denial may no longer hold
}

func (l *layers) ask(c stack.Call, again bool) (v ruling) {
	s := l.state
	v.change = s.step(func() {
		if v.ticket, v.denial = s.circuit.admit(c, again); v.denial == nil {
			return
		}
		if !v.denial.holds {
			v.denial.rule = s.circuit.rule()
		}
		if s.changed == nil {
			s.changed = make(chan struct{})
		}
		v.observed, v.changed = s.onlyObserves(), s.changed
	})
	return v
}

// wait is when a call began to wait for the breaker, if it has, and why.
type wait struct {
	since mono.Time
	rule  transport.Rule
}

func (w *wait) note(c stack.Call) { c.Waited(w.since, transport.ReasonBreakerOpen, w.rule) }

// wait returns a zero Result when c should ask again, or refuses c if it may not wait that long.
func (l *layers) wait(c stack.Call, v *ruling, waited *wait) stack.Result {
	no, cutoff := v.denial, c.Cutoff(c.Start.Add(l.cfg.MaxWait))
	if no.queue != nil {
		defer no.queue.Add(-1)
	}
	if no.until > cutoff && !no.probing {
		cutoff = 0 // a wait that cannot end in time is not begun
	}
	now, cutoff := mono.Now(), max(cutoff, no.patience)
	if no.holds {
		cutoff = no.patience
	} else if now >= cutoff {
		var retryAfter time.Duration
		if no.until != mono.Never {
			retryAfter = no.until.Sub(now)
		}
		waited.note(c)
		return c.Refuse(ErrOpen, transport.ReasonBreakerOpen, no.rule, retryAfter)
	}
	if no.until > now { // a probe that is due is one that c has no time left to be
		cutoff = min(cutoff, no.until)
	}
	if waited.since == 0 {
		*waited = wait{now, no.rule}
	}
	if !c.Sleep(cutoff.Sub(now), v.changed) {
		waited.note(c)
		return c.Stopped()
	}
	return stack.Result{}
}

func (l *layers) record(t ticket, o outcome) change {
	s := l.state
	return s.step(func() {
		if t.issuer == s.circuit {
			s.circuit.record(t, o)
		}
		if t.passed && o.verdict != failure { // calls may be waiting for what it has found, or for its place
			s.wake()
		}
	})
}

func (l *layers) judge(c stack.Call, r *stack.Result) outcome {
	o := outcome{start: c.Start, sent: r.Ended.Add(-r.Took), ended: r.Ended, status: r.Status()}
	switch slow := l.cfg.SlowCall; {
	case r.Class == transport.Success && (slow == 0 || r.Took <= slow):
		o.verdict = success
	case r.Class == transport.Success, stack.Blames(r.Class):
		o.verdict, o.timedOut = failure, r.Err != nil && stack.Expired(c.Req.Context())
	}
	return o
}

func note(service *stack.Service, req *http.Request, ch change) {
	if ch.from != ch.to {
		service.Note(req, transport.Event{Kind: transport.KindBreaker, From: ch.from, To: ch.to, Rule: ch.rule})
	}
}
