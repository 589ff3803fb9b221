package balance

import (
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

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
