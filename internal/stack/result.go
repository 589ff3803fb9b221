package stack

import (
	"errors"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/alarm"
	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/neterr"
	"github.com/resilienthttp/resilienthttp/internal/nethttp"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Result is what came of a call or an attempt: a response with a body, or an
// error. A layer that does not pass a response on must close it.
type Result struct {
	Resp *http.Response
	Err  error

	// Sends counts the attempts that were given to the base transport.
	Sends int32
	Class transport.Class
	Body  body.Kind // of Resp; Untouchable if there is none
	// Substitute is set if a fallback answered in the host's place.
	Substitute Substitute
	// TimedOut says that the attempt got no answer in time, whether or not Class blames the host for that.
	TimedOut bool
	// HostDown says that the call was refused because its host has stopped answering.
	HostDown bool
	// MayHaveArrived is false only if the host certainly did not get the request.
	MayHaveArrived bool
	// Resent says that net/http sent it again by itself, after a try with no answer.
	Resent bool
	// Strained says that the answer was slow in a way that shows overload; see [evidence.Record.Add].
	Strained bool
	// Untried says that the attempt failed, and that a healthy endpoint is not among Tried.
	Untried bool
	Tried   Endpoints // by the call so far
	// From is the endpoint that gave the result, or nil if the host is not balanced.
	From Source

	// Instead is set only under ObserveOnly. Below [sendAnyway] it is the host's own result, if this
	// one is made up. Above, it is the result that the policy would have given.
	Instead *Result
	// NotBefore, if set, is the earliest that the caller should get this refusal.
	NotBefore mono.Time

	// These describe the attempt that gave the result, and are zero if none was sent.
	Ended  mono.Time
	Took   time.Duration // from the end of its upload
	Upload *body.Upload  // nil unless the upload was tracked
}

// Verdict is what an attempt, or the end of its body, says of the host or endpoint that it went to.
type Verdict uint8

// The verdicts.
const (
	Unclear Verdict = iota // such as a 429, or a call that its caller canceled
	Good
	Slow // only a layer that has a latency to compare with gives this verdict
	Failed
)

// VerdictOf returns the verdict on a result of the given class.
func VerdictOf(class transport.Class) Verdict {
	switch {
	case class == transport.Success:
		return Good
	case Blames(class):
		return Failed
	}
	return Unclear
}

// Sent returns when the attempt was sent, or when its upload ended.
func (r *Result) Sent() mono.Time { return r.Ended.Add(-r.Took) }

// Substitute is a kind of answer that is not the host's own.
type Substitute uint8

// The substitutes. The zero value is none.
const (
	Stale     Substitute = iota + 1 // a stored copy
	Responded                       // the answer of Fallback.Respond
	Withheld                        // none, and no layer may give one
)

// Status returns the status code of the response, or 0 if there is none.
func (r *Result) Status() int { return Status(r.Resp) }

// Status returns the status code of resp, or 0 if resp is nil.
func Status(resp *http.Response) int {
	if resp == nil {
		return 0
	}
	return resp.StatusCode
}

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
