// Package bodies tests what happens to a call after its response headers.
package bodies

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

type policy = resilienthttp.Policy

// client returns the whole stack over base, and what it reports.
func client(base http.RoundTripper, edits ...func(*policy)) (*resilienthttp.Transport, *stub.Events) {
	events := new(stub.Events)
	opts := []resilienthttp.Option{resilienthttp.WithObserver(events)}
	for _, edit := range edits {
		opts = append(opts, resilienthttp.WithDefault(edit))
	}
	return resilienthttp.New(base, opts...), events
}

func inBubble(t *testing.T, name string, test func(t *testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// breaking answers as reply does, but after n bytes the body goes on with what then returns.
func breaking(n int64, reply stub.Func, then func(context.Context) io.Reader) stub.Func {
	return func(req *http.Request) (*http.Response, error) {
		resp, err := reply(req)
		if err == nil {
			resp.Body = io.NopCloser(io.MultiReader(io.LimitReader(resp.Body, n), then(req.Context())))
		}
		return resp, err
	}
}

func cutAt(n int64, reply stub.Func) stub.Func {
	return breaking(n, reply, func(context.Context) io.Reader { return iotest.ErrReader(io.ErrUnexpectedEOF) })
}

func stallAt(n int64, reply stub.Func) stub.Func {
	return breaking(n, reply, func(ctx context.Context) io.Reader { return stall{ctx} })
}

type stall struct{ ctx context.Context }

func (s stall) Read([]byte) (int, error) {
	<-s.ctx.Done()
	return 0, s.ctx.Err()
}

const text = "hello world"

var (
	plain  = stub.Reply(200, text)
	tagged = stub.Reply(200, text, "ETag", `"v1"`)
	large  = strings.Repeat("x", 1<<20+1)
)

// edited answers as reply does, after edit.
func edited(reply stub.Func, edit func(*http.Response)) stub.Func {
	return func(req *http.Request) (*http.Response, error) {
		resp, err := reply(req)
		edit(resp)
		return resp, err
	}
}

func unsized(resp *http.Response) { resp.ContentLength = -1 }

// counted answers as reply does, and keeps count of the bodies that are open.
func counted(open *atomic.Int64, reply stub.Func) stub.Func {
	return edited(reply, func(resp *http.Response) {
		open.Add(1)
		resp.Body = closing{resp.Body, sync.OnceFunc(func() { open.Add(-1) })}
	})
}

type closing struct {
	io.Reader
	closed func()
}

func (c closing) Close() error {
	c.closed()
	return nil
}
