package stack

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/defaultbase"
	"github.com/resilienthttp/resilienthttp/internal/delivery"
	"github.com/resilienthttp/resilienthttp/internal/longpoll"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Route is one policy, compiled to a chain of layers over a service. It holds no
// state of its own that matters, so a new Route can take its place at any time.
type Route struct {
	service   *Service
	base      http.RoundTripper
	pattern   string
	patience  time.Duration
	partition func(*http.Request) *TenantEntry
	successor func(*http.Request) *Route
	chain     Caller

	observeOnly bool
}

// NewRoute returns the route that runs ch over service.
func NewRoute(service *Service, ch *Chain) *Route {
	w := &wire{courier: delivery.NewCourier(ch.Base), base: ch.Base, classify: ch.Classify}
	return &Route{
		service: service, base: ch.Base, pattern: ch.Pattern, patience: ch.Patience,
		partition: ch.Partition, successor: ch.Successor, chain: ch.around(w.send), observeOnly: ch.ObserveOnly,
	}
}

// errReloaded sends a call back to the top of its chain; see [Call.TurnBack].
var errReloaded = errors.New("resilienthttp: a reload has overtaken the call")

// TurnBack is for a call that has passed its queues. It reports whether a reload has meanwhile changed its
// endpoints, or added a limit that it has not passed. If so the call must return the result, and will start again under the new policy.
func (c *Call) TurnBack() (r Result, yes bool) {
	if next := c.route.successor; next == nil || c.custody.requestSent || c.Resumes != 0 || next(c.Original) == nil {
		return Result{}, false
	}
	return Result{Err: errReloaded, Class: transport.Abandoned}, true
}

// call runs c down the chain, and down a later one if it is turned back.
func (r *Route) call(c Call) Result {
	result := r.chain(c)
	if result.Err != errReloaded { //nolint:errorlint // nothing wraps it
		return result
	}
	return cmp.Or(r.successor(c.Original), r).again(c)
}

// again starts c anew on r. Its time goes on running.
func (r *Route) again(c Call) Result {
	c.route = r
	if c.Tenant = nil; r.partition != nil {
		entry := r.partition(c.Original)
		defer entry.Release()
		c.Tenant = entry.Value
	}
	return r.call(c)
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
	o.Replaced, o.OnlyReads = defaultbase.Replaced(r.base), IsRead(req) || options.MarkedSafe(req)
	o.Patience = *cmp.Or(options.Patience, &r.patience)
	o.PollsFor, o.Polls = longpoll.Waits(req)
	awaitsEvents := o.OnlyReads && longpoll.AcceptsEvents(req) // a write has long enough already
	if o.Polls = o.Polls || awaitsEvents || body.IsRPC(req); !o.Polls {
		o.Kind, o.Expected = r.service.Evidence.KindOf(req)
	}
	if r.partition != nil {
		entry := r.partition(req)
		defer entry.Release()
		o.Tenant = entry.Value
	}
	returned := false
	defer func() { o.custody.closeOrphans(req, returned) }()
	result := part(Call{Origin: o, Req: req, Limits: Limits{Deadline: deadlineOf(req.Context(), o.Start)}})
	returned = true
	return result
}
