package stack

import (
	"net/http"
	"slices"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/cache"
	"github.com/resilienthttp/resilienthttp/internal/delivery"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/latency"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Host is one dependency: the way to it, and what its layers know in common.
// Its exported fields are set before the first call.
type Host struct {
	Base     http.RoundTripper
	Courier  *delivery.Courier // sends through Base
	Classify transport.Classifier
	Observer transport.Observer // nil if nobody listens
	Name     string             // empty for a lone decorator, which goes by each request
	Named    bool
	// Cache is shared by all of a client's hosts.
	Cache *cache.Store
	// Patience is the least automatic total timeout that has room for the waits
	// which the user has allowed.
	Patience time.Duration

	// Breaker and Bulkhead are set by those decorators, for the others to consult.
	Breaker interface {
		Closed() bool
		RefusesUntil() mono.Time
	}
	Bulkhead interface {
		TryAcquire() bool
		Release()
	}

	Latency latency.Average
	handle  Handler
}

// NewHost returns a Host over base, with no layers yet.
func NewHost(base http.RoundTripper) *Host {
	return &Host{Base: base, Courier: delivery.NewCourier(base), Classify: transport.Classify, Breaker: absent{}, Bulkhead: absent{}}
}

// absent stands in for a breaker or a bulkhead that a stack does not have.
type absent struct{}

func (absent) Closed() bool            { return true }
func (absent) RefusesUntil() mono.Time { return 0 }
func (absent) TryAcquire() bool        { return true }
func (absent) Release()                {}

// Join returns the Host for a decorator around next: next itself when the root
// package builds a stack, and otherwise a new one.
func Join(next http.RoundTripper) *Host {
	switch next := next.(type) {
	case *Host:
		return next
	case nil:
		return NewHost(DefaultBase(IdleConns))
	}
	return NewHost(next)
}

// Decorate makes outer and inner the layers of h, if they are on, and returns
// them for embedding.
func (h *Host) Decorate(on bool, outer, inner Layer) Decorator {
	if !on {
		outer, inner = nil, nil
	}
	h.Chain(outer, inner)
	return Decorator{base: h.Base, outer: outer, inner: inner}
}

// Chain sets the layers of h, outermost first. It leaves out those that are nil.
func (h *Host) Chain(layers ...Layer) {
	h.handle = h.send
	for _, layer := range slices.Backward(layers) {
		if layer != nil {
			next := h.handle
			h.handle = func(c *Call, req *http.Request) (*http.Response, error) { return layer(c, req, next) }
		}
	}
}

// RoundTrip runs one call down the chain. Whatever a layer does, panics
// included, no body is left without an owner.
func (h *Host) RoundTrip(req *http.Request) (resp *http.Response, err error) {
	if req.URL == nil {
		return h.Base.RoundTrip(req) // for net/http's own error
	}
	c, returned := newCall(h, req), false
	defer func() {
		if c.Sends == 0 {
			body.CloseRequest(req)
		}
		if !returned {
			c.Abort()
		}
		c.recycle()
	}()
	resp, err = h.handle(c, req)
	returned = true
	return resp, err
}

// NameFor returns the name by which errors and events call req's host.
func (h *Host) NameFor(req *http.Request) string {
	if h.Name != "" {
		return h.Name
	}
	addr, _ := hostname.Of(req.URL)
	return addr.String()
}

// Timeout returns the error for a cut of req by the policy field that holds limit.
func (h *Host) Timeout(req *http.Request, field string, limit time.Duration) error {
	return &transport.TimeoutError{Host: h.NameFor(req), Field: field, Limit: limit}
}

// HadFairWait reports whether waited is long enough to blame the host for not
// answering. One impatient caller must not open the breaker for all.
func (h *Host) HadFairWait(waited time.Duration) bool {
	if recent := h.Latency.Get(); recent > 0 {
		return waited >= 2*recent
	}
	return waited >= time.Second
}

// Emit tells the observer of e, which req caused unless it is nil. No lock may be held.
func (h *Host) Emit(req *http.Request, e transport.Event) {
	if h.Observer == nil {
		return
	}
	e.Host, e.Named = h.Name, h.Named
	if req != nil {
		e.Method = methodLabel(req.Method)
	}
	h.Observer.Observe(e)
}

func methodLabel(method string) string {
	switch method {
	case "":
		return http.MethodGet
	case http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch,
		http.MethodDelete, http.MethodConnect, http.MethodOptions, http.MethodTrace, methodQuery:
		return method
	}
	return "OTHER"
}
