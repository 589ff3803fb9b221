package limiter

import (
	"cmp"

	"github.com/resilienthttp/resilienthttp/limiter/internal/fleet"
)

// Fleet makes Rate, Burst and Windows hold for all the replicas of a program together.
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

// A Store counts the requests of a fleet. It has one method, which is called from many goroutines:
//
//	Book(ctx context.Context, b Booking) (turns []time.Duration, next time.Duration, err error)
//
// Book takes up to b.Count turns to send a request, in one atomic step and
// behind all turns taken before. It returns the time from now until each, in
// order, and until the first that is still free. It must return when ctx ends.
type Store = fleet.Store

// Booking asks a [Store] for Count turns under a Host's Rate, Burst and Windows, none further off than Within.
type Booking = fleet.Booking

// Tally is what a replica and a [Store] tell each other about one limit, in a Booking's Tallies.
type Tally = fleet.Tally

// MaxAhead is the furthest ahead that a turn is booked: one minute.
const MaxAhead = fleet.MaxAhead

// ErrDenied is what a [Store] wraps if its credentials are wrong or lack a
// permission, so that metrics and logs tell that from an outage.
var ErrDenied = fleet.ErrDenied

func (c *Config) fleet() fleet.Config {
	return fleet.Config{Limits: c.limits(), Store: c.Fleet.Store, LocalShare: cmp.Or(c.Fleet.LocalShare, 0.25), Strict: c.Fleet.Strict, MaxWait: c.MaxWait}
}
