package stack

import (
	"errors"
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/alarm"
	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/neterr"
	"github.com/resilienthttp/resilienthttp/internal/nethttp"
	"github.com/resilienthttp/resilienthttp/transport"
)

// judge returns the class of an attempt's result. It keeps the caller's own doing
// from the classifier, and tells that by the context and the request, since errors
// do not show it reliably.
func (w *wire) judge(a *Attempt, r *Result) transport.Class {
	if r.Err == nil {
		return w.classify(r.Resp, nil)
	}
	err, ctx, upload := r.Err, a.Original.Context(), a.Upload.Progress()
	late := Expired(ctx) || cutFromAbove(ctx)
	paused := r.Ended.Sub(a.Deadline) > alarm.Pause // our own process was stopped
	switch {
	case late && a.HadFairWait(r.Took) && !upload.Waiting && !paused:
		return transport.Failed
	case late, upload.Waiting && neterr.IsTimeout(err):
		return transport.Inconclusive
	case ctx.Err() != nil, canceledByChannel(a.Original), errors.Is(err, ErrSuperseded):
		return transport.Abandoned
	case upload.Broken, nethttp.Malformed(a.Original, err), !neterr.IsTimeout(err) && !neterr.IsDial(err) && body.Unsound(a.Original):
		return transport.Abandoned
	}
	return w.classify(nil, err)
}

func canceledByChannel(req *http.Request) bool {
	select {
	case <-req.Cancel: //nolint:staticcheck // deprecated, but net/http still obeys it
		return true
	default:
		return false
	}
}
