package retry

import (
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// maxTries is how often net/http may send an unsafe request without an answer.
// Over HTTP/2 it resends any request whose stream is reset, without end.
const maxTries = 3

var errResendLoop = errors.New("retry: stopped net/http from resending a request that is not safe to repeat")

// delivery follows one write through net/http, which may send it more than once.
type delivery struct {
	trace httptrace.ClientTrace
	scope *stack.Scope // through which to stop a resend loop; nil if resending is safe

	sought, connected, resent atomic.Bool
	// Both count since the last answer. A transport underneath may make calls of its own.
	tries, loops atomic.Int32
}

// traceDelivery learns whether a keyed or unsafe write never left, or left twice.
// The error cannot tell: a failed dial may be net/http's own second try.
func traceDelivery(c *stack.Call, req *http.Request, next stack.Handler) (resp *http.Response, err error) {
	if stack.IsRead(req) {
		return next(c, req)
	}
	keyed := hasKey(req)
	if !keyed && safeToResend(c, req) {
		return next(c, req)
	}
	d := new(delivery)
	if !keyed && canReplay(req) {
		req = hideBlankKeys(req)
		if d.scope = c.Attempt.Scope(); d.scope == nil {
			d.scope = new(stack.Scope)
			req = d.scope.Open(c, req)
			defer func() { releaseWith(c, resp, d.scope) }()
		}
	}

	resp, err = next(c, req.WithContext(d.follow(req.Context())))
	if err != nil && d.sought.Load() && !d.connected.Load() { // a base that fires no hooks proves nothing
		c.Attempt.NeverLeft = true
		c.Unsent++
	}
	c.Attempt.Resent = d.resent.Load()
	return resp, err
}

func (d *delivery) follow(ctx context.Context) context.Context {
	d.trace.GetConn = func(string) { d.sought.Store(true) }
	d.trace.GotConn = d.gotConn
	d.trace.GotFirstResponseByte = func() {
		d.tries.Store(0)
		d.loops.Store(0)
	}
	return httptrace.WithClientTrace(ctx, &d.trace)
}

func (d *delivery) gotConn(info httptrace.GotConnInfo) {
	d.connected.Store(true)
	if d.tries.Add(1) > 1 {
		d.resent.Store(true)
	}
	// HTTP/1 moves on from an idle connection only if nothing was written to it.
	if d.scope != nil && (!info.Reused || speaksHTTP2(info.Conn)) && d.loops.Add(1) > maxTries {
		d.scope.Cut(errResendLoop)
	}
}

func speaksHTTP2(conn net.Conn) bool {
	secure, ok := conn.(*tls.Conn)
	return ok && secure.ConnectionState().NegotiatedProtocol == "h2"
}

// releaseWith releases scope when the body of resp ends, or now if there is none to wait for.
func releaseWith(c *stack.Call, resp *http.Response, scope *stack.Scope) {
	if resp == nil || c.Attempt.Body == body.Untouchable {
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
