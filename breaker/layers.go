package breaker

import (
	"cmp"
	"container/list"
	"errors"
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// errOpenedMeanwhile sends a call back from the attempt layer to the call layer.
var errOpenedMeanwhile = errors.New("breaker: opened while the call was queued")

// Layers makes s adopt cfg, and returns its layers. Admit lets each call pass or refuses
// it, and counts its outcome. Pace goes above any fallback, and keeps a refusal from
// coming back too soon. WatchFirst sends back a call that has been in a queue while the
// breaker opened, and reports a first attempt that fails.
func Layers(cfg Config, s *State) (pace, admit stack.CallLayer, watchFirst stack.AttemptLayer) {
	s.configure(cfg)
	if cfg.Disabled {
		return nil, nil, nil
	}
	l := &layers{cfg, s}
	return paceRefusals, l.admit, l.watchFirst
}

type layers struct {
	cfg   Config
	state *State
}

// admit runs a call if the breaker lets it pass, and counts its outcome.
func (l *layers) admit(next stack.Caller) stack.Caller {
	pass := func(c stack.Call) (r stack.Result) {
		var t ticket
		defer l.count(&c, &t, &r) // r is zero after a panic
		if denied := l.ask(&c, false, &t); denied != nil {
			if refusal := l.await(&c, denied, &t); refusal.Err != nil {
				return refusal
			}
		}
		note(c.Service, c.Original, t.change)
		c.Probe = t.passed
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
	s := l.state
	return func(a stack.Attempt) (r stack.Result) {
		if a.Extra {
			return next(a)
		}
		if !a.Probe && !s.Closed() {
			return stack.Result{Err: errOpenedMeanwhile}
		}
		var begun *list.Element
		if s.troubled.Load() && !a.Polls { // a long poll that stays in flight is no sign of a working host
			s.mu.Lock()
			begun = s.circuit.beginFirst()
			s.mu.Unlock()
		}
		defer func() { // r is zero after a panic
			if begun != nil || stack.Blames(r.Class) {
				o := l.judge(&a.Call, &r)
				s.mu.Lock()
				s.circuit.endFirst(begun, a.Req, o)
				note(a.Service, a.Original, s.unlock())
			}
		}()
		return next(a)
	}
}

// ask gives c a ticket, or returns why it may not pass now.
func (l *layers) ask(c *stack.Call, again bool, t *ticket) (denied *denial) {
	s, waitsUntil := l.state, l.waitsUntil(c)
	s.mu.Lock()
	defer func() { t.change = s.unlock() }()
	if *t, denied = s.circuit.admit(*c, again, waitsUntil); denied == nil {
		return nil
	}
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	denied.rule, denied.observed, denied.changed = s.circuit.rule(), s.onlyObserves(), s.changed
	if waitsUntil != 0 {
		denied.line = cmp.Or(denied.lines, &s.lines).of(c)
	}
	return denied
}

func (l *layers) record(service *stack.Service, req *http.Request, t *ticket, o outcome) {
	s := l.state
	s.mu.Lock()
	if t.issuer == s.circuit {
		s.circuit.record(*t, o)
	}
	if t.passed && o.verdict != failure { // calls may be waiting for this probe's result, or for its place
		s.wake()
	}
	note(service, req, s.unlock())
}

func (l *layers) judge(c *stack.Call, r *stack.Result) outcome {
	o := outcome{start: c.Start, sent: r.Ended.Add(-r.Took), ended: r.Ended, status: r.Status(), quickest: c.Expected.Quickest}
	switch slow := l.cfg.SlowCall; {
	case r.Class == transport.Success && (slow == 0 || r.Took <= slow):
		o.verdict = success
	case r.Class == transport.Success, stack.Blames(r.Class):
		o.verdict = failure
	}
	return o
}
