package coalesce

import (
	"bytes"
	"context"
	"io"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// copyFor returns the shared result, with a header and a body that are c's own.
func (f *flight) copyFor(c stack.Call, sends int32) stack.Result {
	r := f.result
	r.Sends, r.Body, r.Tail = sends, body.Untouchable, nil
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
		r.Resp.Body = &leadersBody{r.Resp.Body, ctx, context.AfterFunc(ctx, func() { f.cancel(context.Cause(ctx)) })}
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

// leadersBody is a body that the leader's context can cut, until it ends.
type leadersBody struct {
	rc      io.ReadCloser
	ctx     context.Context
	release func() bool // ends the watch on ctx
}

func (b *leadersBody) Read(p []byte) (int, error) {
	n, err := b.rc.Read(p)
	if err != nil {
		b.release()
		if err != io.EOF && b.ctx.Err() != nil { //nolint:errorlint // a Reader returns EOF itself
			err = context.Cause(b.ctx) // HTTP/2 would call a deadline a cancellation
		}
	}
	return n, err
}

func (b *leadersBody) Close() error {
	defer b.release()
	return b.rc.Close()
}
