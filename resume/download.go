package resume

import (
	"cmp"
	"context"
	"io"
	"maps"
	"net/http"
	"strconv"
	"sync"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/neterr"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// download is the rest of a broken body, in as many parts as it takes.
type download struct {
	*layers
	first    *stack.Tail
	firstErr error
	ctx      context.Context // of every part
	cancel   context.CancelFunc

	// These are offsets in the resource. The body runs from start to just before end, and
	// the next byte to read is at. End and the resource's size are -1 while unknown.
	start, at, end, size int64

	mu     sync.Mutex   // held through a Read
	part   stack.Result // zero between two parts
	partAt int64        // where part began
	err    error        // that has ended the download
}

func (d *download) Read(p []byte) (n int, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for n == 0 && d.err == nil && len(p) > 0 {
		if d.part.Resp == nil {
			d.err = d.ask()
		} else {
			n, d.err = d.readPart(p)
		}
	}
	if d.err != nil {
		d.release()
	}
	return n, d.err
}

// Close interrupts a Read in progress.
func (d *download) Close() error {
	d.cancel()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.err = cmp.Or(d.err, http.ErrBodyReadAfterClose)
	d.release()
	return nil
}

func (d *download) release() {
	body.Discard(d.part.Resp)
	d.cancel()
}

// readPart reads from the present part. A part that breaks after some progress is dropped, so that Read asks for the next.
func (d *download) readPart(p []byte) (int, error) {
	n, err := d.part.Resp.Body.Read(p)
	d.at += int64(n)
	ended := err == io.EOF
	switch {
	case d.end >= 0 && d.at > d.end: // more than the part announced
		return 0, d.firstErr
	case err == nil, ended && (d.end < 0 || d.at == d.end):
		return n, err
	case !ended && !stack.MayPass(d.part.Tail.Judge(err)): // the caller's own doing, or a limit on the whole
		return n, err
	case d.at == d.partAt:
		return n, d.firstErr
	}
	body.Discard(d.part.Resp)
	d.part = stack.Result{}
	return n, nil
}

// ask gets the next part, or returns the error for the reader.
func (d *download) ask() error {
	req := d.request()
	if req == nil {
		return d.firstErr
	}
	why := transport.ReasonBudget
	if d.budget.Spend() {
		why = d.send(req)
	}
	d.first.Service().Note(d.first.Req, transport.Event{Kind: transport.KindResume, Reason: why})
	if why == transport.ReasonResumed {
		return nil
	}
	return cmp.Or(context.Cause(d.ctx), d.firstErr)
}

func (d *download) send(req *http.Request) transport.Reason {
	d.partAt, d.part = d.at, d.first.Route.Run(func(c stack.Call) stack.Result {
		c.Resumes = d.first.Began
		r := d.entry(c)
		c.Follow(&r)
		return r
	}, req)
	switch {
	case d.part.Class != transport.Success || d.part.Resp == nil:
		return transport.ReasonError
	case d.part.Body != body.Ordinary || !d.accept(header.ContentOf(d.part.Resp)):
		return transport.ReasonChanged
	}
	return transport.ReasonResumed
}

// asksAgain reports whether the next request is the caller's own once more, which needs no support for ranges.
func (d *download) asksAgain() bool { return d.at == d.start && d.first.Content.HasStrongTag() }

// request returns the request for the next part, or nil if no answer could be proved to fit.
func (d *download) request() *http.Request {
	ctx, content := d.ctx, &d.first.Content
	if neterr.IsTimeout(d.firstErr) { // HTTP/2 would use the very connection that may have died in silence
		ctx = dial.WithSpare(ctx)
	}
	req := d.first.Req.Clone(ctx)
	switch {
	case d.asksAgain():
		return req
	case !content.HasRanges(), d.end >= 0 && d.at >= d.end:
		return nil
	}
	span := "bytes=" + strconv.FormatInt(d.at, 10) + "-"
	if d.end >= 0 {
		span += strconv.FormatInt(d.end-1, 10)
	}
	maps.DeleteFunc(req.Header, func(name string, _ []string) bool { return header.Is(name, "Range") || header.Is(name, "If-Range") })
	req.Header.Set("Range", span)
	req.Header.Set("If-Range", content.Validator)
	return req
}

// accept reports whether got is the rest of the body. It learns the body's end, if that was unknown.
func (d *download) accept(got header.Content) bool {
	want := d.first.Content
	got.Date = want.Date // the dates may differ
	if d.asksAgain() {
		return got == want
	}
	start, end, size, ok := got.Span()
	if d.size < 0 {
		d.end, d.size = size, size
	}
	return ok && start == d.at && end == d.end && size == d.size &&
		got.Validator == want.Validator && got.Encoding == want.Encoding && !got.Decoded
}
