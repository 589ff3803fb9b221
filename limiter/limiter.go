// Package limiter keeps requests to a host within a rate: one that you set, for
// a process or for a whole fleet, or the one that the server announces. Calls wait
// their turn in order, and one whose turn would come too late is refused at once.
package limiter

import (
	"errors"
	"hash/maphash"
	"net/http"
	"sync"

	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// ErrLimited is the cause of a refusal by a limiter.
var ErrLimited = errors.New("limiter: over the rate limit")

type decorator = stack.Decorator

// Transport limits the rate of requests to one dependency. It is safe for concurrent use.
type Transport struct {
	decorator
	host *stack.Host
}

// New returns a Transport around next, or around a tuned clone of
// http.DefaultTransport if next is nil. It panics if the edited Config is not valid.
func New(next http.RoundTripper, edits ...func(*Config)) *Transport {
	cfg := config.Build(DefaultConfig(), edits)
	t := &Transport{host: stack.Join(next)}

	var calls, wire stack.Layer
	switch {
	case cfg.Rate == 0 && len(cfg.Windows) == 0:
	case cfg.Fleet.Store != nil:
		f := newFleet(t.host, cfg)
		calls, wire = f.paceCall, f.paceAttempt
	default:
		// The limits stand twice. Outside, they pace and shed calls before those take
		// a slot. Inside, they keep retries, and calls that leave a queue together,
		// from breaking the rate on the wire.
		calls, wire = pace(t.host, &cfg), pace(t.host, &cfg)
	}
	if cfg.FollowServer {
		// Quotas come first, so that a call with an empty one spends nothing of the host's.
		f := &follower{cfg.MaxWait, &accounts{host: t.host, key: cfg.QuotaKey, seed: maphash.MakeSeed()}}
		calls, wire = before(f.paceCall, calls), before(f.paceAttempt, wire)
	}
	t.decorator = t.host.Decorate(!cfg.Disabled, calls, wire)
	return t
}

// RoundTrip sends req when its turn comes, or fails with the context's cause or
// a [*transport.RejectedError] around [ErrLimited].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.host.RoundTrip(req)
}

// pace returns a layer that keeps to cfg's limits by itself.
func pace(host *stack.Host, cfg *Config) stack.Layer {
	q := newQueue(host, transport.ReasonRateLimited, new(sync.Mutex), newMeters(cfg.Rate, cfg.burst(), cfg.Windows))
	maxWait := cfg.MaxWait
	return func(c *stack.Call, req *http.Request, next stack.Handler) (*http.Response, error) {
		held, err := q.await(c, req, maxWait)
		if err != nil {
			return nil, err
		}
		q.report(req, held)
		return next(c, req)
	}
}

// before returns first around second, which may be nil.
func before(first, second stack.Layer) stack.Layer {
	if second == nil {
		return first
	}
	return func(c *stack.Call, req *http.Request, next stack.Handler) (*http.Response, error) {
		return first(c, req, func(c *stack.Call, req *http.Request) (*http.Response, error) { return second(c, req, next) })
	}
}
