// Package fallback answers a call that has failed or been refused: with a stale
// copy of the caller's own last good answer, or with a response of your choice.
//
// It keeps complete 200 answers to GETs as they are read, up to 1 MiB each and
// 64 MiB in all, and serves one only when a call fails, is throttled or is refused
// locally. By default it keeps only those that the server offers for reuse; set
// [Config.MaxStale] to cover the others too. It obeys Cache-Control, drops what a
// write has outdated, and never keeps a long poll, a watch or a health check.
package fallback

import (
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/cache"
	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

type decorator = stack.Decorator

// Transport gives fallback answers for one dependency. It is safe for concurrent use.
type Transport struct {
	decorator
	host   *stack.Host
	cfg    Config
	opaque bool // the transport underneath may add credentials
}

// New returns a Transport around next, or around a tuned clone of
// http.DefaultTransport if next is nil. It panics if the edited Config is not valid.
func New(next http.RoundTripper, edits ...func(*Config)) *Transport {
	t := &Transport{host: stack.Join(next), cfg: config.Build(DefaultConfig(), edits)}
	var respond, stale stack.Layer
	if t.cfg.Respond != nil {
		respond = t.respond
	}
	if t.cfg.MaxStale != 0 {
		stale, t.opaque = t.keep, stack.Opaque(t.host.Base)
	}
	if t.host.Cache == nil {
		t.host.Cache = cache.New()
	}
	t.decorator = t.host.Decorate(!t.cfg.Disabled, respond, stale)
	return t
}

// RoundTrip sends req. After a failure or a refusal it returns the stale copy,
// or else the answer of Respond, or else the original result.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.host.RoundTrip(req)
}

// keep runs the stale cache.
func (t *Transport) keep(c *stack.Call, req *http.Request, next stack.Handler) (*http.Response, error) {
	switch {
	case (stack.IsGet(req) || req.Method == http.MethodHead) && !body.Present(req):
		return t.read(c, req, next)
	case stack.IsRead(req) || c.Options.MarkedSafe(req):
		return next(c, req)
	}
	return t.write(c, req, next)
}

func (t *Transport) placeOf(req *http.Request) cache.Place {
	if t.host.Name != "" {
		return t.host.Cache.Place(t.host.Name, 0, req.URL.Path)
	}
	addr, _ := hostname.Of(req.URL)
	if addr.Port == 80 || addr.Port == 443 {
		addr.Port = 0 // a write by https outdates what was read by http
	}
	return t.host.Cache.Place(addr.Name, addr.Port, req.URL.Path)
}

func (t *Transport) report(notStored transport.Reason) {
	if notStored != "" {
		t.host.Emit(nil, transport.Event{Kind: transport.KindNotStored, Method: http.MethodGet, Reason: notStored})
	}
}

// needsAnswer reports whether the call has ended in a way that a fallback may cover.
func needsAnswer(c *stack.Call) bool {
	class := c.Attempt.Class
	return class != transport.Success && class != transport.Abandoned && c.Outcome == "" && !c.Options.NoFallback
}
