package stack

import (
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/transport"
)

// Layer is a layer package's state for one dependency, which outlasts any Config. C is the type of that Config.
//
// The layer packages are public, and show only what users call. So each keeps its state
// unexported, and hands its constructor to [Provide]. The root package gets it from [NewLayer].
type Layer[C any] interface {
	// Join adds to ch the layers that run under cfg, if any. It changes no state.
	Join(cfg C, ch *Chain)
}

// Configurable is a [Layer] whose state has limits that a Config sets.
type Configurable[C any] interface {
	Layer[C]
	// Configure adopts cfg, also for the calls of chains that were joined earlier.
	// It comes before Join, and is not called concurrently.
	Configure(cfg C)
}

// Breaker is the state of package breaker. M is its Mode.
type Breaker[C, M any] interface {
	Configurable[C]
	// SetMode sets who decides the state, for the tenants too, and returns the states before and after.
	SetMode(mode M) (from, to transport.BreakerState)
	// Reset forgets all failures, those of the tenants too, and returns the states before and after.
	Reset() (from, to transport.BreakerState)
	// Status returns the state, when a call may next probe, and why the breaker is not closed.
	// If the host is down for every tenant, Status, Down and Refusing describe one of the tenants' breakers.
	Status() (state transport.BreakerState, nextProbe time.Time, why transport.Rule)
	// Down reports whether the breaker is not closed, and does more than observe.
	Down() bool
	// Refusing reports whether the breaker is not closed, and no probe is due.
	Refusing() bool
	// TenantsOpen returns how many tenants have a breaker that is not closed.
	TenantsOpen() int
}

// Limiter is the state of package limiter.
type Limiter[C any] interface {
	Configurable[C]
	// Sibling returns a new state for another host or route, which shares this one's client-wide bounds.
	Sibling() Limiter[C]
}

// Bulkhead is the state of package bulkhead. S is its Stats.
type Bulkhead[C, S any] interface {
	Configurable[C]
	// Stats returns the present load, and Rule what has set the present limit.
	Stats() S
	Rule() transport.Rule
}

// Balancer is the state of package balance.
type Balancer[C any] interface {
	Layer[C]
	// Configure is as for [Configurable]. Names are resolved by base.
	Configure(cfg C, base http.RoundTripper)
	// Status returns a snapshot of the endpoints of the host with the given name.
	Status(host string) []transport.EndpointStatus
}

// Cache is the state of package fallback, which all the hosts of a client share.
type Cache[C any] interface {
	Layer[C]
	// Size returns what the cache holds. The bytes include recordings and bookkeeping.
	Size() (bytes, entries int)
}

// constructors holds a func() L for each of the interfaces above. Only init functions write to it.
var constructors []any

// Provide makes newLayer the constructor behind [NewLayer] for the type L. Call it from an init function.
func Provide[L any](newLayer func() L) { constructors = append(constructors, newLayer) }

// NewLayer returns a new state from the package that provides L.
func NewLayer[L any]() L {
	for _, c := range constructors {
		if newLayer, ok := c.(func() L); ok {
			return newLayer()
		}
	}
	panic("stack: no package provides the layer")
}
