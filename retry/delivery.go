package retry

import (
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/delivery"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// guardDelivery gives each attempt the terms on which net/http may resend it.
func (t *Transport) guardDelivery(c *stack.Call, req *http.Request, next stack.Handler) (resp *http.Response, err error) {
	a := &c.Attempt
	a.Terms = delivery.Terms{Read: stack.IsRead(req), Repeatable: t.cfg.repeatable(c, req)}
	if t.cfg.Disabled && a.Terms.Repeatable { // no retry of ours will take the place of a resend
		a.Terms.Resends = DefaultConfig().MaxAttempts - 1
	}
	if a.Traced = t.host.Courier.Follows(a.Terms); a.Traced && a.Scope() == nil {
		scope := new(stack.Scope)
		req = scope.Open(c, req)
		defer func() { releaseWith(c, resp, scope) }()
	}
	return next(c, req)
}

// releaseWith releases scope when the body of resp ends, or now if there is none to wait for.
func releaseWith(c *stack.Call, resp *http.Response, scope *stack.Scope) {
	if resp == nil || c.Attempt.Body == body.Untouchable {
		scope.Release()
	} else {
		body.Watch(resp, scope)
	}
}
