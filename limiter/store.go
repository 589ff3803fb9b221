package limiter

import (
	"context"
	"time"

	"github.com/resilienthttp/resilienthttp/limiter/internal/fleet"
	"github.com/resilienthttp/resilienthttp/limiter/internal/pace"
)

// Fleet makes Rate, Burst and Windows hold for all the replicas of a program together.
type Fleet struct {
	// Store keeps the count, and switches sharing on. Package redislimit has
	// one. A host with no Rate and no Windows never uses it.
	Store Store

	// LocalShare is the part of each limit that this replica allows itself while
	// the store fails. To stay within the limit then, make it 1 over the number
	// of replicas. Zero is 0.25.
	LocalShare float64

	// Strict refuses calls while the store fails, in place of LocalShare.
	Strict bool
}

// A Store counts the requests of a fleet. It is called from many goroutines.
type Store interface {
	// Book takes up to b.Count turns to send a request, in one atomic step and
	// behind all turns taken before. It returns the time from now until each, in
	// order, and until the first that is still free. It must return when ctx ends.
	Book(ctx context.Context, b Booking) (turns []time.Duration, next time.Duration, err error)
}

// Booking asks a [Store] for turns.
type Booking struct {
	// Host is the host's name, with its port unless that is 80 or 443.
	Host string
	// Rate, Burst and Windows are the host's limits, as in [Config]. Burst is at
	// least 1. Windows must not be changed.
	Rate    float64
	Burst   int
	Windows []Window
	// Count is how many turns are wanted, and Within how far off one may be.
	// Within is at most [MaxAhead].
	Count  int
	Within time.Duration
}

// MaxAhead is the furthest ahead that a turn is booked: one minute.
const MaxAhead = fleet.MaxAhead

// ErrDenied is what a [Store] wraps if its credentials are wrong or lack a
// permission, so that metrics and logs tell that from an outage.
var ErrDenied = fleet.ErrDenied

// fleetStore adapts store to package fleet, which cannot import Booking.
func fleetStore(store Store) fleet.Store {
	return func(ctx context.Context, host string, limits pace.Limits, count int, within time.Duration) ([]time.Duration, time.Duration, error) {
		b := Booking{Host: host, Rate: limits.Rate, Burst: limits.Burst, Count: count, Within: within}
		for _, w := range limits.Windows {
			b.Windows = append(b.Windows, Window(w))
		}
		return store.Book(ctx, b)
	}
}
