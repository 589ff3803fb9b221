package fallback

import (
	"hash/maphash"
	"net/http"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/identity"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

func init() { stack.Provide(func() stack.Cache[Config] { return new(store) }) }

// Join adds the layer that runs cfg.Respond, and below it the layer that runs the stale cache.
func (s *store) Join(cfg Config, ch *stack.Chain) {
	ch.Callers = identity.Rule{Owner: cfg.Key, Opaque: ch.Opaque, Vouched: cfg.MaxStale > 0}
	if cfg.Disabled {
		return
	}
	if cfg.Respond != nil && !ch.ObserveOnly {
		ch.AddCall(stack.AtFallback, cfg.Respond.layer)
	}
	k := &keeper{cfg.MaxStale, s, ch.Callers}
	if cfg.MaxStale != 0 {
		ch.AddCall(stack.AtFallback, k.layer)
	}
	if ch.ObserveOnly {
		ch.AddCall(stack.AtFallback, foresee(cfg.Respond != nil))
	}
}

// keeper runs the stale cache under one Config.
type keeper struct {
	maxStale time.Duration
	store    *store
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

func placeOf(c *stack.Call) place {
	host := maphash.String(seed, c.Service.Name)
	if c.Service.Name == "" { // a decorator on its own has one service for all hosts
		addr, _ := hostname.Of(c.Req.URL)
		host = maphash.String(seed, addr.Name)
		if addr.Port != 80 && addr.Port != 443 { // a write by https outdates what was read by http
			host += uint64(addr.Port)
		}
	}
	return place{host: host}.at(c.Req.URL.Path)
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

// isHealthCheck reports whether path asks if the host is up. A checker must see the outage.
func isHealthCheck(path string) bool {
	path = strings.TrimRight(path, "/")
	for _, last := range [...]bool{true, false} { // the last segment, and the one before it
		slash := strings.LastIndexByte(path, '/')
		segment, _, _ := strings.Cut(strings.Trim(path[slash+1:], "_"), ".")
		switch strings.ToLower(segment) {
		case "health", "healthz", "healthcheck", "health-check", "health_check", "readyz", "livez":
			return true
		case "healthy", "ready", "readiness", "live", "liveness", "alive", "startup", "ping", "heartbeat", "up":
			if last {
				return true
			}
		}
		path = path[:max(slash, 0)]
	}
	return false
}

// foresee returns the layer that notes, under ObserveOnly, what a call would have fallen back on.
// The stale cache above goes on storing answers. A Responder is not asked, since it may do more than answer.
func foresee(hasResponder bool) stack.CallLayer {
	return func(next stack.Caller) stack.Caller {
		return func(c stack.Call) stack.Result {
			r := next(c)
			f, fetching := c.Fallback.(*fetch)
			switch would := r.Instead; {
			case !needsAnswer(c, would):
			case fetching && f.covers(c.Req, would):
				c.Note(transport.Event{Kind: transport.KindWouldFallBack, Reason: transport.ReasonStale})
			case hasResponder && !isHealthCheck(c.Req.URL.Path):
				c.Note(transport.Event{Kind: transport.KindWouldFallBack, Reason: transport.ReasonRespond})
			}
			return r
		}
	}
}
