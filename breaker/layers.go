package breaker

import (
	"cmp"
	"container/list"
	"errors"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// errOpenedMeanwhile sends a call back from the attempt layer to the call layer.
var errOpenedMeanwhile = errors.New("breaker: opened while the call was queued")

// Layers makes s adopt cfg, and returns its two layers. The call layer admits each
// call and counts its outcome. The attempt layer sends back a call that has been in
// a queue while the breaker opened, and reports a first attempt that fails.
func Layers(cfg Config, s *State) (stack.CallLayer, stack.AttemptLayer) {
	s.configure(cfg)
	if cfg.Disabled {
		return nil, nil
	}
	l := &layers{cfg, s}
	return l.admit, l.watchFirst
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
		if a.Number > 1 {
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
				o := l.judge(&a.Call, &r) // which asks the caller's context, so not under the lock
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
	s := l.state
	s.mu.Lock()
	defer func() { t.change = s.unlock() }()
	if *t, denied = s.circuit.admit(*c, again); denied == nil {
		return nil
	}
	if !denied.onlyHolds {
		denied.rule = s.circuit.rule()
	}
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	denied.observed, denied.changed = s.onlyObserves(), s.changed
	if denied.observed {
		denied.leaveQueue()
	}
	return denied
}

// await returns a zero Result once c may pass, or its refusal if it may not wait that long.
func (l *layers) await(c *stack.Call, denied *denial, t *ticket) stack.Result {
	var since mono.Time
	waitedFor, ok := denied.rule, true
	for ; denied != nil && !denied.observed; denied = l.ask(c, true, t) {
		now := cmp.Or(denied.at, mono.Now()) // or c would sleep through a probe that has come due since
		until := l.waitEnds(c, denied, now)
		if ok = until > now; ok {
			since = cmp.Or(since, now)
			ok = c.Sleep(until.Sub(now), denied.changed)
		}
		denied.leaveQueue()
		if !ok {
			break
		}
	}
	c.Waited(since, transport.ReasonBreakerOpen, waitedFor)
	switch {
	case !ok && c.Req.Context().Err() != nil:
		return c.Stopped()
	case !ok:
		return c.Refuse(ErrOpen, transport.ReasonBreakerOpen, denied.rule, denied.retryAfter())
	case denied != nil && !denied.onlyHolds:
		c.Note(transport.Event{Kind: transport.KindWouldRefuse, Reason: transport.ReasonBreakerOpen, Rule: denied.rule})
	}
	return stack.Result{}
}

// waitEnds returns when c should ask again. If that is not after now, c may not wait.
func (l *layers) waitEnds(c *stack.Call, denied *denial, now mono.Time) mono.Time {
	end := denied.waitUntil
	// A wait under MaxWait that cannot end in time is not begun.
	if allowed := c.Cutoff(c.Start.Add(l.cfg.MaxWait)); !denied.onlyHolds && (denied.nextProbe <= allowed || denied.probing) {
		end = max(end, allowed)
	}
	if denied.nextProbe > now { // if a probe is due already, c has too little time to go as that probe
		end = min(end, denied.nextProbe)
	}
	return end
}

func (d *denial) leaveQueue() {
	if d.queue != nil {
		d.queue.Add(-1)
	}
}

func (d *denial) retryAfter() time.Duration {
	if d.nextProbe == mono.Never {
		return 0
	}
	return mono.Until(d.nextProbe)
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
	o := outcome{start: c.Start, sent: r.Ended.Add(-r.Took), ended: r.Ended, status: r.Status()}
	switch slow := l.cfg.SlowCall; {
	case r.Class == transport.Success && (slow == 0 || r.Took <= slow):
		o.verdict = success
	case r.Class == transport.Success, stack.Blames(r.Class):
		o.verdict, o.timedOut = failure, r.Err != nil && stack.Expired(c.Req.Context())
	}
	return o
}
