package stack

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"syscall"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/neterr"
	"github.com/resilienthttp/resilienthttp/transport"
)

// observed runs a call that someone listens to: the client's observers, or those in its context.
func (r *Route) observed(req *http.Request, options *Options) Result {
	own := req
	if r.service.Followers != nil || options.Followers != nil {
		e := r.service.stamp(req, transport.Event{Kind: transport.KindCall, Route: r.pattern})
		for _, f := range r.service.Followers {
			own = f.BeginCall(own, e)
		}
		options = optionsFrom(own.Context()) // to which those may have added
		for _, f := range options.Followers {
			own = f.BeginCall(own, e)
		}
	}
	result := r.run(r.callAndNote, own, options)
	if result.Resp != nil && result.Resp.Request == own {
		result.Resp.Request = req
	}
	return result
}

// callAndNote runs c down the chain, and notes what its caller gets.
func (r *Route) callAndNote(c Call) Result {
	result := r.call(c)
	e := transport.Event{Kind: transport.KindCall, Status: result.Status(), Attempt: int(result.Sends), Duration: mono.Now().Sub(c.Start)}
	e.Outcome, e.Rule = outcome(c.Req.Context(), &result)
	c.Note(e)
	c.Follow(&result) // so that a failure of the body is noted, whichever layers are off
	return result
}

func outcome(ctx context.Context, r *Result) (transport.Outcome, transport.Rule) {
	var none transport.Rule
	switch {
	case r.Substitute == Stale:
		return transport.OutcomeStale, none
	case r.Substitute == Responded:
		return transport.OutcomeFallback, none
	case r.Err == nil:
		return transport.OutcomeFresh, none
	}
	switch refusal, refused := errors.AsType[*transport.RejectedError](r.Err); {
	case refused:
		return transport.OutcomeRefused, refusal.Rule
	case Canceled(ctx):
		return transport.OutcomeCanceled, none
	case Expired(ctx), neterr.IsTimeout(r.Err):
		return transport.OutcomeTimeout, timeoutRule(ctx, r.Err)
	}
	return transport.OutcomeError, none
}

// timeoutRule returns the limit that ended in err, unless that was the network's.
func timeoutRule(ctx context.Context, err error) transport.Rule {
	if cut, ours := errors.AsType[*transport.TimeoutError](err); ours {
		return transport.Rule{Name: transport.RuleName(cut.Field), Span: cut.Limit}
	}
	if Expired(ctx) {
		return transport.Rule{Name: transport.RuleDeadline}
	}
	return transport.Rule{}
}

// whyNoConnection names the step of connecting at which err arose, if any. An event may not hold the error's text.
func whyNoConnection(err error) transport.RuleName {
	switch {
	case neterr.Is[*net.DNSError](err):
		return transport.RuleLookup
	case errors.Is(err, syscall.ECONNREFUSED):
		return transport.RuleDialRefused
	case neterr.IsDial(err):
		return transport.RuleDial
	case neterr.Is[*tls.CertificateVerificationError](err):
		return transport.RuleCertificate
	}
	return ""
}

// Followed reports whether anyone wants to hear of each attempt of c.
func (c *Call) Followed() bool { return c.Service.Followers != nil || c.Options.Followers != nil }

// followed sends an attempt of a call that has followers, and notes its result.
func (w *wire) followed(a *Attempt, req *http.Request, began mono.Time, r *Result) {
	e := a.Service.stamp(req, transport.Event{Kind: transport.KindAttempt, Route: a.route.pattern, Attempt: a.Number, Endpoint: a.Endpoint})
	followers := append(slices.Clip(a.Service.Followers), a.Options.Followers...)
	for _, f := range followers {
		req = f.BeginAttempt(req, e)
	}
	w.exchange(a, req, began, r)
	switch e.Status, e.Duration = r.Status(), r.Ended.Sub(began); {
	case r.Err == nil:
	case errors.Is(r.Err, ErrSuperseded):
		e.Reason = transport.ReasonSuperseded
	case Canceled(a.Original.Context()):
		e.Reason = transport.ReasonCanceled
	case neterr.IsTimeout(r.Err), Expired(a.Original.Context()):
		e.Reason, e.Rule = transport.ReasonTimeout, timeoutRule(a.Original.Context(), r.Err)
	default:
		e.Reason, e.Rule.Name = transport.ReasonConnection, whyNoConnection(r.Err)
	}
	for _, f := range followers {
		f.ObserveContext(req.Context(), e)
	}
}
