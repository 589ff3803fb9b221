// Package fallback answers a call that has failed or been refused: with a stale
// copy of the caller's own last good answer, or with a response of your choice.
//
// It keeps complete 200 answers to GETs as they are read, up to 1 MiB each and
// 64 MiB in all, and serves one only when a call fails, is throttled or is refused
// locally. It obeys Cache-Control, drops what a write has outdated, and leaves health checks alone.
package fallback

import (
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/cache"
	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

type decorator = stack.Decorator

// Transport gives fallback answers for one dependency. It is safe for concurrent use.
type Transport struct {
	decorator
	host *stack.Host
	cfg  Config
}

// New returns a Transport around next, or around a tuned clone of
// http.DefaultTransport if next is nil. It panics if the edited Config is not valid.
func New(next http.RoundTripper, edits ...func(*Config)) *Transport {
	t := &Transport{host: stack.Join(next), cfg: config.Build(DefaultConfig(), edits)}
	var respond, stale stack.Layer
	if t.cfg.Respond != nil {
		respond = t.respond
	}
	if t.cfg.MaxStale > 0 {
		stale = t.keep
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
	case stack.IsGet(req) && !body.Present(req):
		return t.read(c, req, next)
	case stack.IsRead(req) || c.Options.MarkedSafe(req):
		return next(c, req)
	}
	return t.write(c, req, next)
}

// read stores a good answer to a GET, and serves the stored one in place of a failure.
func (t *Transport) read(c *stack.Call, req *http.Request, next stack.Handler) (*http.Response, error) {
	var room [usualFields]field
	id := identify(req, room[:0])
	key, since := t.keyOf(&id, req), t.host.Cache.Version()

	resp, err := next(c, req)
	switch {
	case needsAnswer(c):
		if stale := t.stale(c, key, &id, resp); stale != nil {
			body.Discard(resp)
			c.Outcome = transport.OutcomeStale
			return complete(*stale, req), nil
		}
	case err != nil, c.Attempt.Class != transport.Success, resp.StatusCode == http.StatusNotModified:
	case resp.StatusCode != http.StatusOK:
		t.host.Cache.Remove(key)
	case t.cfg.Key == nil && !id.describes(resp.Request):
		t.drop(key, transport.ReasonCredentials)
	default:
		if why := t.record(c, key, since, &id, resp); why != "" {
			t.drop(key, why)
		}
	}
	return resp, err
}

// write drops the answers that req may have outdated.
func (t *Transport) write(c *stack.Call, req *http.Request, next stack.Handler) (resp *http.Response, err error) {
	defer func() { // after a panic too, the outcome is unknown
		declined := c.Sends == 1 && !c.Attempt.Resent && saysNothingChanged(stack.Status(resp))
		if c.MayHaveArrived() && !declined {
			t.host.Cache.RemovePath(t.host.NameFor(req), req.URL.Path)
		}
	}()
	return next(c, req)
}

// saysNothingChanged leaves out the refusals which say that our copy is already out of date.
func saysNothingChanged(status int) bool {
	switch status {
	case http.StatusNotFound, http.StatusConflict, http.StatusGone, http.StatusPreconditionFailed:
		return false
	}
	return status/100 == 4
}

// drop forgets the stored answer, because a newer one could not take its place.
func (t *Transport) drop(key cache.Key, why transport.Reason) {
	t.host.Cache.Remove(key)
	t.report(why)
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
