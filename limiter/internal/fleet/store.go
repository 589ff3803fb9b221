package fleet

import (
	"context"
	"errors"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/neterr"
	"github.com/resilienthttp/resilienthttp/limiter/internal/pace"
	"github.com/resilienthttp/resilienthttp/transport"
)

const (
	// MaxAhead is the furthest ahead that a turn is booked.
	MaxAhead = time.Minute
	// A booking may take storeTimeout, or strictTimeout where giving up refuses calls. It
	// gets perBooking more for each booking that it may queue behind, up to longestBooking.
	storeTimeout, strictTimeout = 50 * time.Millisecond, 500 * time.Millisecond
	perBooking, longestBooking  = 2 * time.Millisecond, 2 * time.Second
)

// ErrDenied marks a store's error as a matter of credentials, and not an outage.
var ErrDenied = errors.New("limiter: the store denied access")

// Store is documented as limiter.Store. It is the user's code, so it is called under no lock.
type Store interface {
	Book(ctx context.Context, b Booking) (turns []time.Duration, next time.Duration, err error)
}

// Booking asks a [Store] for turns.
type Booking struct {
	// Host is the host's name, with its port unless that is 80 or 443. For a
	// caller of a limiter.Handler, it is "caller/" and a hash.
	Host string
	// Rate, Burst and Windows are the host's limits, as in limiter.Config. Burst is at
	// least 1. Windows must not be changed.
	Rate    float64
	Burst   int
	Windows []pace.Window
	// Count is how many turns are wanted, and Within how far off one may be.
	// Count may be 0, and Within is at most [MaxAhead].
	Count  int
	Within time.Duration
	// Tallies is empty, or has one entry for Rate, if that is set, and then one for each window.
	Tallies []Tally
}

// Tally is what a replica and a [Store] tell each other about one limit. A store may
// ignore it. Replicas then know less in an outage, and limiter.Handler states no quota.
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

// answer is what the store said to one booking.
type answer struct {
	asked, came time.Time
	turns       []time.Duration
	next        time.Duration // until the first free turn
	tallies     []Tally
}

// tally returns the tally of the limit with that Per. It is not Filled if the store gave none.
func (a *answer) tally(per time.Duration) Tally {
	for _, t := range a.tallies {
		if t.Per == per {
			return t
		}
	}
	return Tally{}
}

// supersedes reports whether the store gave a after b, which came first. Of two bookings
// that were under way together, the one with the longer wait for a free turn is taken for the later.
func (a *answer) supersedes(b *answer) bool {
	return !a.asked.Before(b.came) || a.next > b.next
}

// ask makes a round trip for a caller who has so much time left, and returns nil if the
// store fails. Others depend on the result, so cancelling ctx does not end it.
// The lock must be held. It is released during the round trip.
func (s *State) ask(ctx context.Context, store Store, b Booking, timeLeft time.Duration) *answer {
	a, limits, timeout := &answer{asked: time.Now()}, s.share.limits, storeTimeout
	if s.strict {
		timeout = strictTimeout
	}
	var report int
	if s.health.fault == "" { // a probe reports nothing, since a frozen store would count every probe when it wakes
		report, s.share.unreported = s.share.unreported, 0
	}
	a.tallies = s.share.tallies(a.asked, report, s.settling(a.asked) > 0)
	b.Rate, b.Burst, b.Windows, b.Tallies = limits.Rate, limits.Burst, limits.Windows, a.tallies

	var fault transport.Reason
	func() {
		s.gate.Unlock()
		defer s.gate.Lock() // also if the store panics
		timeout += time.Duration(s.underWay.Add(1)-1) * perBooking
		defer s.underWay.Add(-1)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), max(min(timeout, longestBooking, timeLeft), storeTimeout))
		defer cancel()
		turns, next, err := store.Book(ctx, b)
		a.turns, a.next, fault = turns, next, faultOf(err)
	}()
	a.came = time.Now()

	was := s.health
	if s.health.record(a.asked, a.came, fault); was.fault == "" && s.health.fault != "" {
		s.share.begin(a.asked, a.came.After(was.settledAt))
	}
	if fault != "" {
		s.share.unreported += report
		return nil
	}
	if report > 0 {
		s.share.unbooked = pace.NewMeters(s.share.limits)
	}
	s.share.learn(a)
	return a
}

// faultOf returns the reason by which events name a store's error, or "" for nil.
func faultOf(err error) transport.Reason {
	switch {
	case err == nil:
		return ""
	case errors.Is(err, ErrDenied):
		return transport.ReasonDenied
	case neterr.IsTimeout(err):
		return transport.ReasonTimeout
	case transport.Classify(nil, err) == transport.Transient:
		return transport.ReasonConnection
	}
	return transport.ReasonError
}
