package coalesce

import (
	"bytes"
	"context"
	"io"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// copyFor returns the shared result, with a header and a body that are c's own.
func (f *flight) copyFor(c stack.Call, sends int32) stack.Result {
	r := f.result
	r.Sends, r.Body = sends, body.Untouchable
	if r.Resp != nil {
		r.Resp = new(*r.Resp)
		r.Resp.Request, r.Resp.Header, r.Resp.Trailer = c.Original, r.Resp.Header.Clone(), r.Resp.Trailer.Clone()
		r.Resp.Body = io.NopCloser(bytes.NewReader(f.content))
	}
	return r
}

// handOver gives the leader a result that is not shared, and puts its body under the leader's context.
func (f *flight) handOver(c stack.Call) stack.Result {
	r, ctx := f.result, c.Original.Context()
	if r.Body != body.Untouchable {
		tail := c.Watch(&r)
		stop := context.AfterFunc(ctx, func() {
			tail.FailWith(context.Cause(ctx)) // HTTP/2 would call a deadline a cancellation
			f.cancel(context.Cause(ctx))
		})
		tail.OnEnd(stack.HookFunc(func(*stack.Tail, transport.Class) { stop() }))
	}
	switch {
	case f.panicked != nil:
		panic(f.panicked)
	case r.Resp == nil:
	case r.Resp.Request == f.req:
		r.Resp.Request = c.Original
	default:
		r.Resp.Request = r.Resp.Request.WithContext(ctx)
	}
	return r
}
