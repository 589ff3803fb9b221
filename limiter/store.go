package limiter

import (
	"context"
	"errors"
	"time"
)

// MaxAhead is the furthest ahead that a turn is booked.
const MaxAhead = time.Minute

// ErrDenied is what a [Store] wraps if its credentials are wrong or lack a
// permission, so that metrics and logs tell that from an outage.
var ErrDenied = errors.New("limiter: the store denied access")

// Fleet makes Rate, Burst and Windows hold for all the replicas of a program together.
//
// A replica books its turns in the store. A request may leave up to 50 ms or a round trip
// after its turn, or later if the turn is a route's and the host's limit then delays it.
type Fleet struct {
	// Store keeps the count, and switches sharing on. Package redislimit has
	// one. A host with no Rate and no Windows never uses it.
	Store Store

	// LocalShare is the part of each limit that this replica allows itself while
	// the store fails, and of what the store last said was left. To stay within the
	// limit then, make it 1 over the number of replicas. Zero is 0.25.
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
	// Host is the host's name, with its port unless that is 80 or 443. For a
	// caller of a [Handler], it is "caller/" and a hash.
	Host string
	// Rate, Burst and Windows are the host's limits, as in [Config]. Burst is at
	// least 1. Windows must not be changed.
	Rate    float64
	Burst   int
	Windows []Window
	// Count is how many turns are wanted, and Within how far off one may be.
	// Count may be 0, and Within is at most [MaxAhead].
	Count  int
	Within time.Duration
	// Tallies is empty, or has one entry for Rate, if that is set, and then one for each window.
	Tallies []Tally
}

// Tally is what a replica and a [Store] tell each other about one limit. A store may
// ignore it. Replicas then know less in an outage, and [Handler] states no quota.
type Tally struct {
	// Per is the window's span, or 0 for the rate.
	Per time.Duration
	// Before it books, the store raises its count to AtLeast, which the replica has reason
	// to believe is spent. Then it adds Unbooked: requests sent while it was failing.
	Unbooked, AtLeast int

	// After it books, the store sets Filled and the fields below, in place.
	Filled bool
	// Used is the requests in the window, or the tokens missing from the bucket,
	// rounded up. It includes turns that are booked ahead.
	Used int
	// Reset is the time until Used next falls, and Freed by how much.
	Reset time.Duration
	Freed int
}
