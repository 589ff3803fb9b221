package fallback

import (
	"github.com/resilienthttp/resilienthttp/internal/identity"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// foresee returns the layer that notes, under ObserveOnly, what a call would have fallen back on.
// The stale cache above goes on storing answers. A Responder is not asked, since it may do more than answer.
func (k *keeper) foresee(hasResponder bool) stack.CallLayer {
	return func(next stack.Caller) stack.Caller {
		return func(c stack.Call) stack.Result {
			r := next(c)
			switch would := r.Instead; {
			case !needsAnswer(c, would):
			case k.wouldCover(&c, would):
				c.Note(transport.Event{Kind: transport.KindWouldFallBack, Reason: transport.ReasonStale})
			case hasResponder && !isHealthCheck(c.Req.URL.Path):
				c.Note(transport.Event{Kind: transport.KindWouldFallBack, Reason: transport.ReasonRespond})
			}
			return r
		}
	}
}

// wouldCover reports whether the stale cache has an answer that may stand in for failed.
func (k *keeper) wouldCover(c *stack.Call, failed *stack.Result) bool {
	f, ok := c.Fallback.(*fetch)
	if !ok || !stack.IsGet(c.Req) {
		return false
	}
	stored := f.lookup()
	return stored != nil && stored.covers(new(identity.Of(c.Req)), failed, k.maxStale)
}
