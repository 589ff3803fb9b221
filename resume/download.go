package resume

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/longpoll"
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
	// overlap is how many of the bytes already delivered are asked for again, and compared.
	overlap = 512
)

// download is a response body that can be resumed. It is read in as many parts as it takes.
type download struct {
	*layers
	call    *stack.Origin // that got the first part
	content content       // of the first part; its Length may be learned later
	began   mono.Time     // when the first part's headers came
	source  stack.Source  // the endpoint that served it, or nil

	at      int64  // how many bytes the reader has had
	recent  []byte // the last of those; byte i of the body is at i%overlap. It is nil until it may be needed.
	*repair        // nil until the first part has broken

	// The reader changes these under the lock, since Close may come during a Read.
	mu        sync.Mutex
	part      *stack.Tail // the latest
	abandoned bool
	cancel    context.CancelFunc // of the repair; may be nil
}

// repair is the state of a download that has broken at least once.
type repair struct {
	ctx      context.Context // of every later part
	firstErr error
	between  bool         // the latest part has ended early
	partAt   int64        // where its new bytes began
	tries    int          // since the last good part
	prefers  stack.Source // the endpoint to ask first, or nil
	from     stack.Source // the endpoint that gave the latest answer
	err      error        // that has ended the download
}

func (d *download) Read(p []byte) (n int, err error) {
	if d.repair == nil {
		n, err = d.readPart(p)
		if err == nil || !stack.MayPass(d.part.Judge(err)) || !d.resumable() {
			return n, err
		}
		d.beginRepair(err)
	}
	for n == 0 && d.err == nil && len(p) > 0 {
		switch {
		case stack.Canceled(d.ctx):
			d.err = context.Cause(d.ctx)
		case d.between:
			d.err = d.ask()
		default:
			n, d.err = d.readLaterPart(p)
		}
	}
	if d.err != nil {
		_ = d.Close()
	}
	return n, d.err
}

// resumable has the costlier of the checks, which a body that does not break is spared.
func (d *download) resumable() bool {
	req := d.call.Original
	ownRanges := header.Values(req.Header, "Range") != nil || header.Values(req.Header, "If-Range") != nil // the caller may have signed them
	return !ownRanges && !longpoll.Watches(req) && d.content.reliable()
}

// Close interrupts a Read in progress.
func (d *download) Close() error {
	d.Abandon()
	return d.Inner().Close()
}

// Abandon implements body.Wrapper.
func (d *download) Abandon() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.abandoned = true; d.cancel != nil {
		d.cancel()
	}
}

// Inner implements body.Wrapper.
func (d *download) Inner() io.ReadCloser {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.part
}

func (d *download) beginRepair(firstErr error) {
	_ = d.part.Close()
	d.repair = &repair{firstErr: firstErr, between: true, prefers: d.source}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ctx, d.cancel = context.WithCancel(d.call.Original.Context()); d.abandoned {
		d.cancel()
	}
}

func (d *download) readPart(p []byte) (int, error) {
	n, err := d.part.Read(p)
	d.at += int64(n)
	if d.recent == nil {
		if n == 0 || d.at == d.content.Length { // a small body comes whole, in one Read
			return n, err
		}
		d.recent = make([]byte, overlap)
	}
	last := p[max(n-overlap, 0):n]
	fitted := copy(d.recent[(d.at-int64(len(last)))%overlap:], last)
	copy(d.recent, last[fitted:])
	return n, err
}

func (d *download) readLaterPart(p []byte) (int, error) {
	n, err := d.readPart(p)
	switch size := d.content.Length; {
	case size >= 0 && d.at > size: // more than the part announced
		return 0, d.firstErr
	case err == nil, err == io.EOF && d.at >= size: //nolint:errorlint // a Reader returns EOF itself
		return n, err
	}
	return n, d.broke(err)
}

// broke drops a part that has ended early, so that Read asks for the next, or returns the error for the reader.
func (d *download) broke(err error) error {
	switch brought := d.at - d.partAt; {
	case err != io.EOF && !stack.MayPass(d.part.Judge(err)): //nolint:errorlint // a Reader returns EOF itself
		return err // the caller's own doing, or a limit on the whole
	case brought == 0 && d.prefers == nil:
		return d.firstErr
	case brought < goodPart: // another endpoint may do better
		d.prefers = nil
	default:
		d.tries, d.prefers = 0, d.from
	}
	_ = d.part.Close()
	d.between = true
	return nil
}

// ask makes one try at the next part. It returns an error if the download must end.
func (d *download) ask() error {
	offset := max(d.at-overlap, 0)
	if d.at == d.content.Length || d.at > 0 && !d.content.hasRanges() {
		return d.firstErr
	}
	if d.tries == mostTries || d.tries > 0 && !d.budget.Allow() {
		return d.giveUp(transport.ReasonBudget)
	}
	r := d.call.Route().Run(d.send, d.request(offset))
	d.tries++
	d.partAt, d.from = d.at, r.From
	if r.Class != transport.Success || r.Resp == nil {
		body.Discard(r.Resp)
		return d.giveUp(transport.ReasonError)
	}
	if !d.fits(&r, offset) {
		body.Discard(r.Resp)
		return d.changed()
	}
	d.mu.Lock()
	d.part = r.Resp.Body.(*stack.Tail) // send has followed it
	d.mu.Unlock()

	again, err := io.ReadAll(io.LimitReader(d.part, d.at-offset))
	if err != nil {
		d.note(transport.ReasonError)
		return d.broke(err)
	}
	oldest := offset % overlap
	if delivered := slices.Concat(d.recent[oldest:], d.recent[:oldest]); !bytes.Equal(again, delivered[:d.at-offset]) {
		_ = d.part.Close()
		return d.changed()
	}
	d.between = false
	d.note(transport.ReasonResumed)
	return nil
}

// request asks for the body from an offset on. From 0, that is the caller's own request, which needs no support for ranges.
func (d *download) request(from int64) *http.Request {
	ctx := d.ctx
	if neterr.IsTimeout(d.firstErr) { // HTTP/2 would use the very connection that may have died in silence
		ctx = dial.WithFresh(ctx)
	}
	req := d.call.Original.Clone(ctx)
	if from > 0 {
		span := "bytes=" + strconv.FormatInt(from, 10) + "-"
		if d.content.Length >= 0 {
			span += strconv.FormatInt(d.content.Length-1, 10)
		}
		req.Header.Set("Range", span)
		req.Header.Set("If-Range", d.content.ETag)
	}
	return req
}

// send sends c as a call with patience, which is retried while the host is away and waits at an open
// breaker. It leaves half of the caller's time, so that after the first error the caller can still start afresh.
func (d *download) send(c stack.Call) stack.Result {
	perAttempt := restartWait/2 + d.began.Sub(d.call.Start) // so a host that hangs leaves time for another endpoint
	c.Patience = max(c.Patience, min(2*perAttempt, mono.Until(c.Deadline)/2))
	c.Options = new(*c.Options)
	c.Options.Total, c.Options.Attempt = c.Patience, perAttempt
	c.Resumes, c.Tries, c.Prefers = d.began, d.tries, d.prefers
	r := d.entry(c)
	c.Follow(&r)
	return r
}

// fits reports whether the headers of r announce the same body, from the given
// offset to its end. It learns the body's size, if that was unknown.
func (d *download) fits(r *stack.Result, from int64) bool {
	resp := r.Resp
	if r.Body != body.Ordinary || !d.content.sameVersion(contentOf(resp)) {
		return false
	}
	if from == 0 {
		return resp.StatusCode == http.StatusOK && resp.ContentLength == d.content.Length
	}
	start, size, ok := remainder(resp)
	if !ok || start != from || d.content.Length >= 0 && size != d.content.Length {
		return false
	}
	d.content.Length = size
	return true
}

// changed handles an answer that is not the rest of the body. Replicas often give one file
// different ETags, so only the word of the endpoint that served the first part is final.
func (d *download) changed() error {
	if d.from == d.source {
		return d.giveUp(transport.ReasonChanged)
	}
	d.note(transport.ReasonChanged)
	d.prefers = d.source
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
	d.call.Service.Note(d.call.Original, transport.Event{Kind: transport.KindResume, Reason: why})
}
