package fallback

import (
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/fallback/internal/cache"
	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/identity"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// state is the stale cache, and the package's [stack.Cache]. The zero value is empty.
type state struct{ store cache.Store }

func init() { stack.Provide(func() stack.Cache[Config] { return new(state) }) }

func (s *state) Size() (bytes, entries int) { return s.store.Size() }

// Join adds the layer that runs cfg.Respond, and below it the layer that runs the stale cache.
func (s *state) Join(cfg Config, ch *stack.Chain) {
	ch.Callers = identity.Rule{Owner: cfg.Key, Opaque: ch.Opaque, Vouched: cfg.MaxStale > 0}
	if cfg.Disabled {
		return
	}
	if cfg.Respond != nil {
		ch.AddCall(stack.AtFallback, cfg.Respond.layer)
	}
	if cfg.MaxStale != 0 {
		ch.AddCall(stack.AtFallback, (&keeper{cfg.MaxStale, &s.store, ch.Callers}).layer)
	}
}

// keeper runs the stale cache under one Config.
type keeper struct {
	maxStale time.Duration
	store    *cache.Store
	callers  identity.Rule
}

func (k *keeper) layer(next stack.Caller) stack.Caller {
	return func(c stack.Call) stack.Result {
		switch {
		case (stack.IsGet(c.Req) || c.Req.Method == http.MethodHead) && !body.Present(c.Req):
			return k.read(c, next)
		case c.OnlyReads:
			return next(c)
		}
		return k.write(c, next)
	}
}

func placeOf(c *stack.Call) cache.Place {
	u := c.Req.URL
	if c.Service.Name != "" {
		return cache.PlaceOf(c.Service.Name, 0, u.Path)
	}
	addr, _ := hostname.Of(u)
	if addr.Port == 80 || addr.Port == 443 {
		addr.Port = 0 // a write by https outdates what was read by http
	}
	return cache.PlaceOf(addr.Name, addr.Port, u.Path)
}

// noteNotStored reports why the answer to req was not kept, if there is a reason.
func noteNotStored(service *stack.Service, req *http.Request, why transport.Reason) {
	if why != "" {
		service.Note(req, transport.Event{Kind: transport.KindNotStored, Reason: why})
	}
}

// needsAnswer reports whether a call has ended in a way that a fallback may cover.
func needsAnswer(c stack.Call, r *stack.Result) bool {
	return r.Class != transport.Success && r.Class != transport.Abandoned && r.Substitute == 0 && !c.Options.NoFallback
}

// substitute returns failed with answer in place of its response or error. The
// cookies of a failed response are kept, or a session that it renewed would be lost.
func substitute(failed stack.Result, answer *http.Response, kind stack.Substitute) stack.Result {
	header.CarryCookies(answer, header.Cookies(failed.Resp))
	body.Discard(failed.Resp)
	failed.Resp, failed.Err, failed.Body, failed.Substitute = answer, nil, body.Untouchable, kind
	return failed
}
