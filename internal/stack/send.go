package stack

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/delivery"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/transport"
)

// send is the bottom of every chain. It gives one attempt to the base
// transport, times it and classifies its result.
func (h *Host) send(c *Call, req *http.Request) (*http.Response, error) {
	a := &c.Attempt
	if a.Replaces != nil {
		a.Replaces.Close()
	}
	if req = a.TrackUpload(req); a.Upload != nil {
		a.Upload.Sending(c.req.Context(), req.Context())
	}
	c.Sends++
	var stop delivery.Canceller
	if a.Traced {
		stop = a.scope
	}

	began := a.Begin()
	resp, report, err := h.Courier.Send(req, a.Terms, stop)
	a.Ended = mono.Now()
	if a.Report = report; a.NeverLeft {
		c.Unsent++
	}
	a.Took = max(a.Ended.Sub(max(began, a.Upload.Progress().Last)), 0)

	resp, err = c.accept(req, resp, err)
	if c.latest = resp; err == nil {
		a.Body = body.KindOf(req, resp)
	}
	a.Class = h.classify(c, resp, err)
	if a.Class == transport.Success && err == nil {
		h.Latency.Add(a.Took)
	}
	return resp, err
}

// TrackUpload returns req, changed to report to a.Upload if its body needs that.
func (a *Attempt) TrackUpload(req *http.Request) *http.Request {
	if a.Upload == nil && body.NeedsTracking(req) {
		req, a.Upload = body.Track(req)
	}
	return req
}

// accept turns whatever the base transport returned for sent into an error or a
// whole response, as http.Client would.
func (c *Call) accept(sent *http.Request, resp *http.Response, err error) (*http.Response, error) {
	if cause := c.Attempt.scope.settle(); cause != nil {
		err = cause
	} else if err != nil && sent.Context().Err() != nil && c.req.Context().Err() == nil {
		err = context.Cause(sent.Context()) // HTTP/2 says only "context canceled"
	}
	if resp == nil {
		if err == nil {
			err = fmt.Errorf("resilienthttp: %T returned neither a response nor an error", c.host.Base)
		}
		return nil, err
	}
	if resp.Body == nil {
		if err == nil && resp.ContentLength > 0 && sent.Method != http.MethodHead {
			err = fmt.Errorf("resilienthttp: %T returned a response with a length but no body", c.host.Base)
		}
		resp.Body = http.NoBody
	}
	if err != nil {
		body.Discard(resp)
		return nil, err
	}
	if resp.Request == nil || resp.Request == sent {
		resp.Request = c.req
	} else if resp.Request != c.req {
		// Keep what a transport underneath changed, but not our short-lived context.
		resp.Request = resp.Request.WithContext(c.req.Context())
	}
	return resp, nil
}

// classify keeps the caller's own doing from the classifier. It judges that by
// the context and the request, since errors do not tell it reliably.
func (h *Host) classify(c *Call, resp *http.Response, err error) transport.Class {
	if err == nil {
		return h.Classify(resp, nil)
	}
	ctx, upload := c.req.Context(), c.Attempt.Upload.Progress()
	late := Expired(ctx)
	switch {
	case late && h.HadFairWait(c.Attempt.Took) && !upload.Waiting:
		return transport.Failed
	case late, upload.Waiting && IsTimeout(err):
		return transport.Inconclusive
	case ctx.Err() != nil, canceledByChannel(c.req), errors.Is(err, ErrSuperseded):
		return transport.Abandoned
	case upload.Broken, malformed(c.req, err), !IsTimeout(err) && !isDialError(err) && body.Unsound(c.req):
		return transport.Abandoned
	}
	return h.Classify(nil, err)
}

// ErrSuperseded is the cause with which to cancel an attempt that is not needed any more.
var ErrSuperseded = errors.New("resilienthttp: another attempt answered first")

func isDialError(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}

func canceledByChannel(req *http.Request) bool {
	select {
	case <-req.Cancel: //nolint:staticcheck // deprecated, but net/http still obeys it
		return true
	default:
		return false
	}
}

// IsTimeout reports whether err is a timeout of any kind.
func IsTimeout(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout()
}

// Status returns the status code of resp, or 0 if there is no response.
func Status(resp *http.Response) int {
	if resp == nil {
		return 0
	}
	return resp.StatusCode
}
