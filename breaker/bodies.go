package breaker

import (
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// count records the outcome of a call. A success counts when its headers arrive, and if its
// body then fails, that adds a failure. But a host that cuts every body would then look half healthy.
// So after a failed body, and until 8 in a row have ended well, a success counts only when its body has ended.
func (l *layers) count(c *stack.Call, a *admission, r *stack.Result) {
	if a.ticket == nil {
		return
	}
	o, resumes := l.judge(c, r), c.Resumes != 0
	if o.verdict == stack.Good {
		if !l.state.doubt.Holds() && !resumes {
			c.Audit(r, l)
		} else if c.Audit(r, l.awaitBody(*a, o, resumes)) {
			return
		}
	}
	l.record(c.Service, c.Original, a, o)
}

// BodyEnded implements stack.Hook, for a call that has been counted as a success.
func (l *layers) BodyEnded(body *stack.Tail, class transport.Class) {
	if stack.Blames(class) {
		l.bodyFailed(body, class, false)
	}
}

// awaitBody returns the hook that records a call whose headers had the outcome o. A download
// that is cut and resumed five times is one failure, or a single download could open the breaker.
func (l *layers) awaitBody(a admission, o outcome, resumes bool) stack.HookFunc {
	return func(body *stack.Tail, class transport.Class) {
		switch o.ended = mono.Now(); {
		case class == transport.Success:
			l.state.doubt.Add(class)
		case stack.Blames(class) && !resumes:
			o.verdict = stack.Failed
			l.bodyFailed(body, class, true)
		default:
			o.verdict = stack.Unclear
		}
		l.record(body.Service, body.Original, &a, o)
	}
}

// bodyFailed counts a failed body. Awaited says that its call has not been recorded yet, and will be as a failure.
func (l *layers) bodyFailed(body *stack.Tail, class transport.Class, awaited bool) {
	s := l.state
	s.doubt.Add(class)
	began, _ := body.LastRead() // all was well until that Read
	s.mu.Lock()
	switch circuit := s.circuit.(type) {
	case *automatic: // even if a later request has been answered, since its body may yet fail too
		circuit.fail(failedRequest{req: body.Original, sent: began, ended: mono.Now()})
	case *classic:
		if !awaited && body.Start >= circuit.entered {
			circuit.period.record(outcome{verdict: stack.Failed, start: body.Start})
		}
	}
	note(body.Service, body.Original, s.unlock())
}
