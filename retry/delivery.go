package retry

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// maxConnections is how many connections net/http may try an unsafe request on.
// Over HTTP/2 it resends any request whose stream is reset, without end.
const maxConnections = 3

var errResendLoop = errors.New("retry: stopped net/http from resending a request that is not safe to repeat")

// delivery follows one unsafe request through net/http.
type delivery struct {
	trace  httptrace.ClientTrace
	scope  *stack.Scope
	sought atomic.Bool
	conns  atomic.Int32
}

// traceDelivery learns whether an unsafe request never left. The error cannot
// tell: a failed dial may be net/http's own second try.
func traceDelivery(c *stack.Call, req *http.Request, next stack.Handler) (resp *http.Response, err error) {
	if safeToResend(c, req) {
		return next(c, req)
	}
	req = hideBlankKeys(req)
	d := &delivery{scope: c.Attempt.Scope()}
	if d.scope == nil && canReplay(req) {
		d.scope = new(stack.Scope)
		req = d.scope.Open(c, req)
		defer func() { releaseWith(resp, d.scope) }()
	}

	resp, err = next(c, req.WithContext(d.follow(req.Context())))
	if err != nil && d.sought.Load() && d.conns.Load() == 0 { // a base that fires no hooks proves nothing
		c.Unsent++
	}
	return resp, err
}

func (d *delivery) follow(ctx context.Context) context.Context {
	d.trace.GetConn = func(string) { d.sought.Store(true) }
	d.trace.GotConn = func(httptrace.GotConnInfo) {
		if d.conns.Add(1) > maxConnections && d.scope != nil {
			d.scope.Cut(errResendLoop)
		}
	}
	return httptrace.WithClientTrace(ctx, &d.trace)
}

// releaseWith releases scope when the body of resp ends, or now if there is none to wait for.
func releaseWith(resp *http.Response, scope *stack.Scope) {
	if resp == nil || body.Unwatchable(resp) {
		scope.Release()
	} else {
		body.Watch(resp, scope)
	}
}

// hideBlankKeys stops net/http from taking a blank key as leave to resend. It
// looks only for the canonical name, and on the wire the case makes no difference.
func hideBlankKeys(req *http.Request) *http.Request {
	for _, name := range [...]string{keyHeader, oldKeyHeader} {
		if values := req.Header[name]; len(values) > 0 {
			hidden := *req
			hidden.Header = maps.Clone(req.Header)
			delete(hidden.Header, name)
			hidden.Header[strings.ToLower(name)] = values
			req = &hidden
		}
	}
	return req
}
