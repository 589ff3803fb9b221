package stack

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/alarm"
	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/delivery"
	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/evidence"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/neterr"
	"github.com/resilienthttp/resilienthttp/transport"
)

// wire is the bottom of a route.
type wire struct {
	base     http.RoundTripper
	courier  *delivery.Courier // sends through base
	classify transport.Classifier
}

// send gives one attempt to the base transport, classifies its result and adds that to the evidence.
func (w *wire) send(a Attempt) (r Result) {
	// A trace costs allocations, so a kind that is always quick is not traced for interim responses.
	quick := a.Expected.Answers > 0 && max(a.Expected.Slowest, a.Expected.Cut) < time.Second
	if a.Guard != nil && quick && !w.courier.Follows(*a.Guard) {
		a.Guard = nil
	}
	if a.Upload == nil {
		a.Upload = body.NewUpload(a.Req)
	}
	if a.Scope == nil && (a.Guard != nil || a.Overdue != nil) {
		new(Scope).Open(&a)
		defer func() { a.Scope.EndWith(&r) }() // r is zero after a panic
	}
	if a.Scope == nil && a.Retriable {
		ctx := &dial.Retriable{Context: a.Req.Context()}
		defer ctx.End()
		a.Req = a.Req.WithContext(ctx)
	}
	req, err := withBody(&a)
	if err != nil {
		return Result{Err: err, Class: transport.Abandoned}
	}
	defer a.custody.reclaim(a.Upload, &r)
	if a.Replaces != nil {
		a.Replaces.Close()
	}

	began := a.Scope.beganOrNow()
	defer record(&a, &r)
	if a.Followed() {
		w.followed(&a, req, began, &r)
	} else {
		w.exchange(&a, req, began, &r)
	}
	r.Class = w.judge(&a, &r)
	r.TimedOut = r.Err != nil && (neterr.IsTimeout(r.Err) || Expired(a.Original.Context()))
	return r
}

// record adds an attempt to the evidence, even after a panic.
func record(a *Attempt, r *Result) {
	r.Strained = a.Service.Evidence.Add(a.Kind, evidence.Sample{Class: r.Class, Status: r.Status(), Ended: r.Ended, Took: r.Took})
	if !a.OnlyReads {
		a.Service.Writes.Add(1)
	}
}

// withBody returns the request to send. No two attempts read from one reader.
func withBody(a *Attempt) (*http.Request, error) {
	req := a.Req
	if a.HasBody() {
		a.custody.requestSent, a.custody.bodyGone = true, true
	} else if body.Present(req) {
		rc, err := req.GetBody()
		if err != nil {
			return nil, err
		}
		req = new(*req)
		req.Body = rc
	}
	if a.Upload != nil {
		req = a.Upload.Track(a.Original.Context(), req)
	}
	return req, nil
}

// exchange sends req, and fills in r with all but the class.
func (w *wire) exchange(a *Attempt, req *http.Request, began mono.Time, r *Result) {
	if a.Overdue != nil {
		a.Overdue.Watch(a.Scope, a.Tried)
		a.Scope.Timer.Set(alarm.Overdue, a.Overdue, began.Add(a.OverdueAfter), began)
		defer a.Scope.Timer.Clear(alarm.Overdue)
	}
	resp, report, err := w.courier.Send(req, a.Guard, a.Scope)

	r.Sends, r.MayHaveArrived, r.Resent, r.Ended, r.Upload = 1, !report.NeverLeft, report.Resent, mono.Now(), a.Upload
	r.Took = max(r.Ended.Sub(max(began, a.Upload.Progress().Last)), 0)
	if err != nil && req.Context().Err() != nil && a.Original.Context().Err() == nil {
		err = context.Cause(req.Context()) // HTTP/2 says only "context canceled"
	}
	if cause := a.Scope.settle(); cause != nil {
		err = cause
	}
	if r.Resp, r.Err = w.accept(a.Original, req, resp, err); r.Err == nil {
		r.Body = body.KindOf(req, r.Resp)
	}
	if a.Beside {
		a.custody.latestBeside = r.Resp
	} else {
		a.custody.latest = r.Resp
	}
}

// accept turns whatever the base transport returned for sent into an error or a
// whole response, as http.Client would.
func (w *wire) accept(original, sent *http.Request, resp *http.Response, err error) (*http.Response, error) {
	if resp == nil {
		if err == nil {
			err = fmt.Errorf("resilienthttp: %T returned neither a response nor an error", w.base)
		}
		return nil, err
	}
	if resp.Body == nil {
		if err == nil && resp.ContentLength > 0 && sent.Method != http.MethodHead {
			err = fmt.Errorf("resilienthttp: %T returned a response with a length but no body", w.base)
		}
		resp.Body = http.NoBody
	}
	if err != nil {
		body.Discard(resp)
		return nil, err
	}
	if resp.Request == nil || resp.Request == sent {
		resp.Request = original
	} else if resp.Request != original {
		// Keep what a transport underneath changed, but not our short-lived context.
		resp.Request = resp.Request.WithContext(original.Context())
	}
	return resp, nil
}
