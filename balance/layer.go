package balance

import (
	"net/http"
	"strings"
	"sync"

	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// Join adds the layer that sends each attempt to an endpoint.
func (s *state) Join(cfg Config, ch *stack.Chain) {
	if len(cfg.Endpoints)+len(cfg.Backup) > 0 || cfg.Spread {
		ch.AddAttempt(stack.AtBalance, (&layer{s, cfg, ch.Base}).around)
	}
}

type layer struct {
	*state
	cfg  Config
	base http.RoundTripper
}

func (l *layer) around(next stack.Sender) stack.Sender {
	return func(a stack.Attempt) (r stack.Result) {
		if l.cfg.Spread {
			l.resolve(&a)
		}
		t, ok := l.pick(&a, l.keyOf(a.Req))
		if !ok { // a reload has taken the endpoints away
			return next(a)
		}
		defer func() { r.Tried, r.Untried = a.Tried, l.finish(t, &a, &r) }() // r is zero after a panic
		e, logical := t.endpoint, a.Req
		a.Tried |= t.bit
		a.Req = l.direct(e, logical)
		if a.Followed() {
			a.Endpoint = e.name(a.Service.Name)
		}
		r = next(a)
		r.From = e
		if r.Resp == nil {
			return r
		}
		if r.Resp.Request != a.Original { // a transport underneath has made a copy
			r.Resp.Request = new(*r.Resp.Request)
			r.Resp.Request.URL, r.Resp.Request.Host = logical.URL, logical.Host
		}
		if e.source.host != "" {
			renamer{&e.source.location, logical}.rename(r.Resp)
		}
		return r
	}
}

// keyOf returns the hash of the affinity key of req, or 0 if it has none.
func (l *layer) keyOf(req *http.Request) uint64 {
	if l.cfg.Affinity == nil {
		return 0
	}
	if key := l.cfg.Affinity(req); key != "" {
		return stableHash(key)
	}
	return 0
}

// direct returns req as it is sent to e.
func (l *layer) direct(e *endpoint, req *http.Request) *http.Request {
	if e.pin.Addr != "" {
		req = req.WithContext(dial.WithPin(req.Context(), e.pin))
	}
	from := e.source
	sent := from.direct(req)
	if from.scheme == "http" && sent.Host != from.host && from.proxy.carries(l.base, sent) {
		// net/http would ask the proxy for the name in the Host header. It sends an Opaque URL as it is.
		sent.URL.Opaque = "//" + from.host + targetOf(sent.URL).EscapedPath()
	}
	return sent
}

// forwardProxy is whether requests for one location go through an HTTP proxy.
type forwardProxy struct {
	asked sync.Once // so that a Proxy function which takes its proxies in turn is not put out of step
	used  bool
}

func (p *forwardProxy) carries(base http.RoundTripper, req *http.Request) bool {
	p.asked.Do(func() {
		proxy := stack.ProxyFor(base, req)
		p.used = proxy != nil && !strings.HasPrefix(proxy.Scheme, "socks")
	})
	return p.used
}
