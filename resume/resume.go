// Package resume goes on with a download that breaks or stalls, unseen by its reader.
//
// It asks for the rest by Range and If-Range, or for the whole again if nothing has
// been read, and takes an answer only if that is provably the same content. In any
// doubt the reader gets the first error. It is a layer of package resilienthttp.
package resume

import (
	"context"
	"io"
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/longpoll"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// Config says whether broken downloads are resumed. The zero value is the default.
type Config struct {
	// Disabled switches resuming off. So does a policy or a context that allows no retry.
	Disabled bool
}

// budget pays for each request that resumes a body.
type budget interface{ Spend() bool }

// Layers returns the layers that package resilienthttp stacks, for one chain. A request
// for the rest of a body starts at entry, which does nothing else. Watch lies below it.
func Layers(cfg Config, mayRepeat bool, b budget) (entry, watch stack.CallLayer) {
	if cfg.Disabled || !mayRepeat {
		return nil, nil
	}
	l := &layers{budget: b}
	return func(next stack.Caller) stack.Caller {
		l.entry = next
		return next
	}, l.watch
}

type layers struct {
	budget budget
	entry  stack.Caller
}

func (l *layers) watch(next stack.Caller) stack.Caller {
	return func(c stack.Call) stack.Result {
		r := next(c)
		if r.Body != body.Ordinary || !stack.IsGet(c.Req) || body.Present(c.Req) || len(r.Resp.Trailer) > 0 ||
			c.Polls || c.Resumes != 0 || c.Options.MaxAttempts == 1 {
			return r
		}
		if content := header.ContentOf(r.Resp); content.Validator != "" && !renewsSession(c.Req, r.Resp) {
			if t := c.Follow(&r); t != nil {
				t.Content, t.Resumer = content, l
			}
		}
		return r
	}
}

// renewsSession reports whether resp may have replaced a cookie of req. A second request would
// carry the old one, and the cookie in its answer could not reach the caller's jar.
func renewsSession(req *http.Request, resp *http.Response) bool {
	return len(req.Header["Cookie"]) > 0 && len(header.Cookies(resp)) > 0
}

// Resume implements stack.Resumer.
func (l *layers) Resume(t *stack.Tail, err error) io.ReadCloser {
	start, end, size, ok := t.Content.Span()
	if !ok || longpoll.Watches(t.Req) {
		return nil
	}
	ctx, cancel := context.WithCancel(t.Req.Context())
	return &download{layers: l, first: t, firstErr: err, ctx: ctx, cancel: cancel, start: start, at: start + t.Count(), end: end, size: size}
}
