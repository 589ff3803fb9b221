package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
)

// ErrReset is a network error, for a [Fault] that stands for a lost connection.
var ErrReset error = &net.OpError{Op: "read", Net: "tcp", Err: errors.New("chaos: connection reset")}

func (f *Fault) strike(req *http.Request, next http.RoundTripper) (*http.Response, error) {
	err := cmp.Or(f.hold(req.Context()), f.Err)
	if err == nil && f.Status == 0 {
		return f.send(req, next)
	}
	body.CloseRequest(req) // next never sees req
	if err != nil {
		return nil, err
	}
	return &http.Response{
		StatusCode: f.Status, Status: fmt.Sprint(f.Status, " ", http.StatusText(f.Status)),
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: http.Header{}, Body: http.NoBody, Request: req,
	}, nil
}

// hold waits out the latency or the hang. If ctx ends first, it returns the cause.
func (f *Fault) hold(ctx context.Context) error {
	if f.Hang {
		<-ctx.Done()
	} else if f.Latency > 0 {
		select {
		case <-time.After(f.Latency):
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

func (f *Fault) send(req *http.Request, next http.RoundTripper) (*http.Response, error) {
	resp, err := next.RoundTrip(req)
	if f.CutAfter > 0 && resp != nil && resp.Body != nil && body.KindOf(req, resp) != body.Untouchable {
		resp.Body = &cutBody{resp.Body, f.CutAfter}
	}
	return resp, err
}

// cutBody fails once the body proves longer than left.
type cutBody struct {
	io.ReadCloser
	left int64 // negative once cut
}

func (b *cutBody) Read(p []byte) (int, error) {
	if b.left < 0 {
		return 0, io.ErrUnexpectedEOF
	}
	n, err := b.ReadCloser.Read(p)
	if b.left -= int64(n); b.left < 0 {
		return n + int(b.left), io.ErrUnexpectedEOF
	}
	return n, err
}
