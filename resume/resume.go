// Package resume goes on with a download that breaks or stalls, unseen by its reader.
// It is a layer of package resilienthttp.
//
// It acts only after a Read has failed. It then asks for the rest of the body, and for the
// last bytes that were read before. It takes the answer only if those bytes and the strong
// ETag are the same as they were. In any doubt the reader gets the first error.
//
// # How long it tries
//
// Each request for the rest is a try. It follows a backoff from Retry.BaseDelay to Retry.MaxDelay, which
// a part with 64 KiB of new bytes resets. A download gives up after eight tries in a row that bring less.
// All but the first of those are paid from the host's budget for resuming, which holds 100 and earns one a second.
//
// A try is a call with patience: it is retried while the host is away, and waits at the breaker and the limits. It has
// 10 s plus twice what the first response took, but at most half of the time before the caller's deadline, unless the
// caller's own patience is longer. That replaces Timeout.Total and Timeout.Attempt, while Timeout.Body still holds.
//
// With Balance, a try goes first to the endpoint that served the first part, because replicas often give
// one file different ETags. It goes to another if that endpoint is down, hangs or keeps cutting the body.
package resume

import (
	"math/rand/v2"
	"net/http"
	"time"

	"golang.org/x/time/rate"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// Config says whether broken downloads are resumed. The zero value is the default.
type Config struct {
	// Disabled switches resuming off. So does a policy or a context that allows no retry.
	Disabled bool
}

// A host's budget for resuming holds budgetSize tries, and earns one a second.
const budgetSize = 100

// state is one host's budget for downloads that keep breaking, and the package's [stack.Layer].
// It is apart from the retry budget, so that they take nothing from other calls.
type state struct{ budget *rate.Limiter }

func init() {
	stack.Provide(func() stack.Layer[Config] { return state{rate.NewLimiter(1, budgetSize)} })
}

// Join adds the place where a request for the rest of a body starts, and the layer that watches bodies.
func (s state) Join(cfg Config, ch *stack.Chain) {
	if cfg.Disabled || ch.Backoff == nil {
		return
	}
	l := &layers{budget: s.budget, baseDelay: ch.Backoff.Base, maxDelay: ch.Backoff.Max}
	ch.AddCall(stack.AtResumeFrom, func(next stack.Caller) stack.Caller {
		l.entry = next
		return next
	})
	ch.AddCall(stack.AtResumeBodies, l.watch)
}

type layers struct {
	budget              *rate.Limiter
	baseDelay, maxDelay time.Duration
	entry               stack.Caller
}

// watch follows each body that could be resumed. It also delays the requests that
// resume one, since only here, below the total timeout, is their deadline known.
func (l *layers) watch(next stack.Caller) stack.Caller {
	return func(c stack.Call) stack.Result {
		if c.Resumes != 0 {
			if !c.Sleep(min(l.backoff(c.Tries), mono.Until(c.Deadline)/2), nil) {
				return c.Stopped()
			}
			return next(c)
		}
		r := next(c)
		if r.Body != body.Ordinary || r.Status() != http.StatusOK {
			return r
		}
		content := contentOf(r.Resp)
		if content.ETag == "" || !mayAskAgain(&c, r.Resp) {
			return r
		}
		if t := c.Follow(&r); t != nil {
			r.Resp.Body = &download{layers: l, call: c.Origin, content: content, began: r.Ended, source: r.From, part: t}
		}
		return r
	}
}

// backoff returns the delay after so many tries: by default 25 to 50 ms after none, and twice that after one.
func (l *layers) backoff(tries int) time.Duration {
	half := min(l.baseDelay, l.maxDelay>>tries) << tries / 2
	return half + rand.N(half+1)
}

// mayAskAgain reports whether a second request may follow c, which has been answered by resp.
func mayAskAgain(c *stack.Call, resp *http.Response) bool {
	switch {
	case !stack.IsGet(c.Req), body.Present(c.Req), c.Polls, c.Options.MaxAttempts == 1:
	case len(resp.Trailer) > 0: // they describe the whole body, and no part would bring them
	case len(c.Req.Header["Cookie"]) > 0 && len(header.Cookies(resp)) > 0: // we would send a cookie that resp may have replaced
	default:
		return true
	}
	return false
}
