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

// State is the stale cache, which outlasts any Config. Package resilienthttp keeps
// one for all of a client's hosts; a program uses [New]. The zero value is empty.
type State struct{ store cache.Store }

// Size returns what the cache holds. The bytes include recordings and bookkeeping.
func (s *State) Size() (bytes, entries int) { return s.store.Size() }

// Layers returns the layer that runs cfg.Respond, and the layer below it that runs
// the stale cache. Opaque says that the transport underneath may add credentials.
func Layers(cfg Config, s *State, opaque bool) (respond, stale stack.CallLayer) {
	if cfg.Disabled {
		return nil, nil
	}
	if cfg.Respond != nil {
		respond = cfg.Respond.layer
	}
	if cfg.MaxStale != 0 {
		stale = (&keeper{cfg.MaxStale, &s.store, Callers(cfg, opaque)}).layer
	}
	return respond, stale
}

// Callers returns the rule by which cfg tells callers apart, which package
// resilienthttp uses for coalescing too.
func Callers(cfg Config, opaque bool) identity.Rule {
	return identity.Rule{Owner: cfg.Key, Opaque: opaque, Vouched: cfg.MaxStale > 0}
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
