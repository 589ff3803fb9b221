package balance

import (
	"net/http"
	"net/url"

	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// Layer returns the layer that package resilienthttp stacks, or nil if cfg is
// zero; a program uses [New]. Cfg must be valid. The endpoints of s become those of
// cfg, and any that were there before keep their health. Names are resolved by base.
func Layer(cfg Config, s *State, base http.RoundTripper) stack.AttemptLayer {
	var resolver dial.Resolver
	if cfg.Spread {
		resolver = stack.ResolverOf(base)
	}
	g := s.configure(cfg, resolver)
	if g == nil {
		return nil
	}
	return g.layer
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
