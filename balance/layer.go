package balance

import (
	"net/http"
	"net/url"

	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

func init() { stack.Provide(func() stack.Balancer[Config] { return new(state) }) }

// Configure makes the endpoints those of cfg, which must be valid. Any that were there before keep their health.
func (s *state) Configure(cfg Config, base http.RoundTripper) {
	var resolver dial.Resolver
	if cfg.Spread {
		resolver = stack.ResolverOf(base)
	}
	s.configure(cfg, resolver)
}

func (s *state) Join(_ Config, ch *stack.Chain) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != nil {
		ch.AddAttempt(stack.AtBalance, s.current.layer)
	}
}

func (g *group) layer(next stack.Sender) stack.Sender {
	return func(a stack.Attempt) (r stack.Result) {
		if g.resolver != nil {
			g.resolve(&a)
		}
		t, logical := g.pick(&a), a.Req
		a.Req, a.Tried = t.endpoint.direct(logical), a.Tried|t.bit
		if a.Followed() {
			a.Endpoint = t.endpoint.name(a.Service.Name)
		}
		defer func() { r.Tried, r.Untried = a.Tried, g.finish(t, &a, &r) }() // r is zero after a panic
		r = next(a)
		r.From = t.endpoint
		if r.Resp != nil && r.Resp.Request != a.Original { // a transport underneath has made a copy
			r.Resp.Request = new(*r.Resp.Request)
			r.Resp.Request.URL, r.Resp.Request.Host = logical.URL, logical.Host
		}
		return r
	}
}

// direct returns req as it is sent to e.
func (e *endpoint) direct(req *http.Request) *http.Request {
	if e.pin.Addr != "" {
		req = req.WithContext(dial.WithPin(req.Context(), e.pin))
	}
	return e.source.direct(req)
}

func (l location) direct(req *http.Request) *http.Request {
	if l.host == "" {
		return req
	}
	sent := &struct { // one allocation for both
		http.Request
		url url.URL
	}{*req, *req.URL}
	sent.URL, sent.url.Scheme, sent.url.Host = &sent.url, l.scheme, l.host
	switch {
	case req.Host != "" && req.Host != req.URL.Host: // the caller's own choice
	case l.isIP:
		sent.Host = req.URL.Host
	default:
		sent.Host = l.host
	}
	return &sent.Request
}
