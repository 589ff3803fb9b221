package coalesce

import (
	"bytes"
	"context"
	"io"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/identity"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// The most of a body that is read for sharing, and the longest that this may take.
const (
	maxBytes = 1 << 20
	maxWait  = time.Second
)

// readForSharing reports whether the result may go to every call, and if so reads its body.
// It remembers what it finds for the page's later calls.
func (f *flight) readForSharing(id *identity.Identity) bool {
	r := &f.result
	f.varied = f.variedIn(id)
	f.mu.Lock()
	wanted, known := f.wanted, f.hintFor(f.key.page)
	f.mu.Unlock()
	switch {
	case r.Sends == 0, r.Class == transport.Abandoned: // a refusal may be for the leader alone, which had little time or a fallback
		return false
	case r.Resp == nil:
		return f.callers.Shares(id, nil, f.key.replaced)
	case !f.headersAllowSharing(id):
		f.remember(hint{obstacle: inHeaders})
		return false
	case !wanted: // a lone call's body is not read ahead, so an obstacle there stays
		if known.obstacle != inBody {
			f.remember(hint{})
		}
		return false
	}
	began := mono.Now()
	ahead := body.Prefetch(f.ctx, r.Resp.Body, maxBytes, maxWait)
	r.Resp.Body = ahead
	content, whole := ahead.Rest()
	switch {
	case whole:
		f.content = content
		f.remember(hint{})
	case len(content) > maxBytes, mono.Now().Sub(began) >= maxWait: // a body that broke shows nothing
		f.remember(hint{obstacle: inBody})
	}
	return whole
}

// headersAllowSharing reports whether the response to the request id may be shared, if its body fits.
func (f *flight) headersAllowSharing(id *identity.Identity) bool {
	r, resp := &f.result, f.result.Resp
	switch {
	case r.Body == body.Stream, resp.ContentLength > maxBytes:
		return false
	case len(header.Cookies(resp)) > 0, header.Has(resp.Header["Vary"], "*"):
		return false
	case r.Class == transport.Success && header.ParseCacheControl(resp.Header["Cache-Control"]).ForbidsReuse: // error pages say so too, but hold no value made for one caller
		return false
	}
	return f.callers.Shares(id, resp, f.key.replaced)
}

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
