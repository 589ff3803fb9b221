package resume

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/neterr"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

const (
	// A download gives up after mostTries in a row that each bring less than goodPart new bytes.
	// All but the first of those are paid from the host's budget.
	mostTries = 8
	goodPart  = 64 << 10
	// restartWait is the patience of each try, so that it outlasts a restart of the host.
	restartWait = 10 * time.Second
)

// download is the rest of a broken body, in as many parts as it takes.
type download struct {
	*layers
	first    *stack.Tail
	firstErr error
	ctx      context.Context // of every part
	cancel   context.CancelFunc

	mu      sync.Mutex   // held through a Read
	at      int64        // how many bytes the reader has had
	size    int64        // of the whole body, or -1 while that is unknown
	recent  body.Recent  // the bytes just before at
	part    stack.Result // zero between two parts
	partAt  int64        // where the new bytes of part began
	tries   int          // since the last good part
	prefers stack.Source // the endpoint to ask first, or nil
	err     error        // that has ended the download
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
		d.dropPart()
		d.cancel()
	}
	return n, d.err
}

// Close interrupts a Read in progress.
func (d *download) Close() error {
	d.cancel()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.err = cmp.Or(d.err, http.ErrBodyReadAfterClose)
	d.dropPart()
	return nil
}

func (d *download) dropPart() {
	body.Discard(d.part.Resp)
	d.part = stack.Result{}
}

func (d *download) readPart(p []byte) (int, error) {
	n, err := d.part.Resp.Body.Read(p)
	d.at += int64(n)
	d.recent.Add(p[:n])
	switch {
	case d.size >= 0 && d.at > d.size: // more than the part announced
		return 0, d.firstErr
	case err == nil, err == io.EOF && d.at >= d.size:
		return n, err
	}
	return n, d.broke(err)
}

// broke drops a part that has ended early, so that Read asks for the next, or returns the error for the reader.
func (d *download) broke(err error) error {
	switch brought := d.at - d.partAt; {
	case err != io.EOF && !stack.MayPass(d.part.Tail.Judge(err)): //nolint:errorlint // a Reader returns EOF itself
		return err // the caller's own doing, or a limit on the whole
	case brought == 0 && d.prefers == nil:
		return d.firstErr
	case brought < goodPart: // another endpoint may do better
		d.prefers = nil
	default:
		d.tries, d.prefers = 0, d.part.From
	}
	d.dropPart()
	return nil
}

// ask makes one try at the next part. It returns an error if the download must end.
func (d *download) ask() error {
	from := d.at - int64(len(d.recent))
	if d.at == d.size || from > 0 && !d.first.Content.HasRanges() {
		return d.firstErr
	}
	if d.tries == mostTries || d.tries > 0 && !d.budget.Allow() {
		return d.giveUp(transport.ReasonBudget)
	}
	d.partAt, d.part = d.at, d.first.Route.Run(d.call, d.request(from))
	d.tries++
	if d.part.Class != transport.Success || d.part.Resp == nil {
		return d.giveUp(transport.ReasonError)
	}
	if !d.fits(from) {
		return d.changed()
	}
	again, err := io.ReadAll(io.LimitReader(d.part.Resp.Body, int64(len(d.recent))))
	if err != nil {
		d.note(transport.ReasonError)
		return d.broke(err)
	}
	if !bytes.Equal(again, d.recent) {
		return d.changed()
	}
	d.note(transport.ReasonResumed)
	return nil
}

// request asks for the body from an offset on. From 0, that is the caller's own request, which needs no support for ranges.
func (d *download) request(from int64) *http.Request {
	ctx := d.ctx
	if neterr.IsTimeout(d.firstErr) { // HTTP/2 would use the very connection that may have died in silence
		ctx = dial.WithFresh(ctx)
	}
	req := d.first.Req.Clone(ctx)
	if from > 0 {
		span := "bytes=" + strconv.FormatInt(from, 10) + "-"
		if d.size >= 0 {
			span += strconv.FormatInt(d.size-1, 10)
		}
		req.Header.Set("Range", span)
		req.Header.Set("If-Range", d.first.Content.ETag)
	}
	return req
}

// call sends c as a call with patience, which is retried while the host is away and waits at an open
// breaker. It leaves half of the caller's time, so that after the first error the caller can still start afresh.
func (d *download) call(c stack.Call) stack.Result {
	perAttempt := restartWait/2 + d.first.Began.Sub(d.first.Start) // so a host that hangs leaves time for another endpoint
	c.Patience = max(c.Patience, min(2*perAttempt, mono.Until(c.Deadline)/2))
	c.Options = new(*c.Options)
	c.Options.Total, c.Options.Attempt = c.Patience, perAttempt
	c.Resumes, c.Tries, c.Prefers = d.first.Began, d.tries, d.prefers
	r := d.entry(c)
	c.Follow(&r)
	return r
}

// fits reports whether the headers of the part announce the same body, from the given
// offset to its end. It learns the body's size, if that was unknown.
func (d *download) fits(from int64) bool {
	resp := d.part.Resp
	if d.part.Body != body.Ordinary || !d.first.Content.SameVersion(header.ContentOf(resp)) {
		return false
	}
	if from == 0 {
		return resp.StatusCode == http.StatusOK && resp.ContentLength == d.size
	}
	start, size, ok := header.Remainder(resp)
	if !ok || start != from || d.size >= 0 && size != d.size {
		return false
	}
	d.size = size
	return true
}

// changed handles an answer that is not the rest of the body. Replicas often give one file
// different ETags, so only the word of the endpoint that served the first part is final.
func (d *download) changed() error {
	if d.part.From == d.first.From {
		return d.giveUp(transport.ReasonChanged)
	}
	d.note(transport.ReasonChanged)
	d.prefers = d.first.From
	d.dropPart()
	return nil
}

func (d *download) giveUp(why transport.Reason) error {
	d.note(why)
	if stack.Canceled(d.ctx) {
		return context.Cause(d.ctx)
	}
	return d.firstErr
}

func (d *download) note(why transport.Reason) {
	d.first.Service().Note(d.first.Req, transport.Event{Kind: transport.KindResume, Reason: why})
}
