package stack

import (
	"cmp"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/delivery"
	"github.com/resilienthttp/resilienthttp/internal/longpoll"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Route is one policy, compiled to a chain of layers over a service. It holds no
// state of its own that matters, so a new Route can take its place at any time.
type Route struct {
	service  *Service
	base     http.RoundTripper
	pattern  string
	patience time.Duration
	// noteCall is call, and then a note of its result.
	call, noteCall Caller
}

// NewRoute returns the route that runs chain, sends through base and judges each result by classify.
func NewRoute(service *Service, chain Chain, base http.RoundTripper, classify transport.Classifier) *Route {
	w := &wire{courier: delivery.NewCourier(base), base: base, classify: classify}
	r := &Route{service: service, base: base, pattern: chain.Pattern, patience: chain.Patience, call: chain.around(w.send)}
	r.noteCall = r.callAndNote
	return r
}

// RoundTrip runs one call down the chain. Whatever a layer does, panics included,
// no body is left without an owner.
func (r *Route) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL == nil {
		return r.base.RoundTrip(req) // for net/http's own error
	}
	var result Result
	if options := optionsFrom(req.Context()); r.service.Listener == nil && options.Followers == nil {
		result = r.run(r.call, req, options)
	} else {
		result = r.observed(req, options)
	}
	return result.Resp, result.Err
}

// Run makes a call of req and gives it to part, which is the chain or the lower part
// of it. A layer uses it for a request that outlives the layer's own call.
func (r *Route) Run(part Caller, req *http.Request) Result {
	return r.run(part, req, optionsFrom(req.Context()))
}

func (r *Route) run(part Caller, req *http.Request, options *Options) Result {
	o := &Origin{Service: r.service, Original: req, Options: options, Start: mono.Now(), route: r}
	o.Replaced, o.OnlyReads = Replaced(r.base), IsRead(req) || options.MarkedSafe(req)
	o.Patience = *cmp.Or(options.Patience, &r.patience)
	o.PollsFor, o.Polls = longpoll.Waits(req)
	awaitsEvents := o.OnlyReads && longpoll.AcceptsEvents(req) // a write has long enough already
	if o.Polls = o.Polls || awaitsEvents || body.IsRPC(req); !o.Polls {
		o.Kind, o.Expected = r.service.Evidence.KindOf(req)
	}
	returned := false
	defer func() { o.custody.closeOrphans(req, returned) }()
	result := part(Call{Origin: o, Req: req, Limits: Limits{Deadline: deadlineOf(req.Context(), o.Start)}})
	returned = true
	return result
}

// custody is what send has done with the bodies of a call. A panic returns no
// Result, so this is the one record that is shared: send writes it, and RoundTrip
// reads it when the call is over. [Call.Cutoff] also reads it, to tell a retry.
type custody struct {
	requestSent bool // the base transport has the caller's request body, and will close it
	// The latest response of each of two attempts that may run side by side.
	latest, latestBeside *http.Response
}

func (c *custody) closeOrphans(req *http.Request, returned bool) {
	if !c.requestSent {
		body.CloseRequest(req)
	}
	if !returned {
		body.Discard(c.latest)
		body.Discard(c.latestBeside)
	}
}
