package limiter

import (
	"context"
	"errors"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/neterr"
	"github.com/resilienthttp/resilienthttp/transport"
)

// A booking may take storeTimeout, or strictTimeout where giving up refuses calls. It
// gets perBooking more for each booking that it may queue behind, up to longestBooking.
const (
	storeTimeout, strictTimeout = 50 * time.Millisecond, 500 * time.Millisecond
	perBooking, longestBooking  = 2 * time.Millisecond, 2 * time.Second
)

// answer is what the store said to one booking.
type answer struct {
	asked, came time.Time
	turns       []time.Duration
	next        time.Duration // until the first free turn
	tallies     []Tally
	rise        map[time.Duration]float64 // by Per: how much the others have lately added between two answers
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

// ask makes a round trip for a caller who has so much time left, and returns nil if the
// store fails. Others depend on the result, so cancelling ctx does not end it.
// The lock must be held. It is released during the round trip.
func (f *fleet) ask(ctx context.Context, b Booking, timeLeft time.Duration) *answer {
	a, limits, timeout := &answer{asked: time.Now()}, f.share.limits, storeTimeout
	if f.Strict {
		timeout = strictTimeout
	}
	var report int
	if f.health.fault == "" { // a probe reports nothing, since a frozen store would count every probe when it wakes
		report, f.share.unreported = f.share.unreported, 0
	}
	a.tallies = f.share.tallies(a.asked, report, !f.Strict && a.asked.Before(f.health.settledAt))
	b.Rate, b.Burst, b.Windows, b.Tallies = limits.Rate, limits.Burst, limits.Windows, a.tallies

	var fault transport.Reason
	store := f.Store
	func() {
		f.mu.Unlock()
		defer f.mu.Lock() // also if the store panics
		timeout += time.Duration(f.underWay.Add(1)-1) * perBooking
		defer f.underWay.Add(-1)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), max(min(timeout, longestBooking, timeLeft), storeTimeout))
		defer cancel()
		turns, next, err := store.Book(ctx, b)
		a.turns, a.next, fault = turns, next, faultOf(err)
	}()
	a.came = time.Now()

	was := f.health
	if f.health.record(a.asked, a.came, fault); was.fault == "" && f.health.fault != "" {
		f.share.begin(a.asked, a.came.After(was.settledAt))
	}
	if fault != "" {
		f.share.unreported += report
		return nil
	}
	if report > 0 {
		f.share.unbooked = newMeters(f.share.limits)
	}
	f.share.learn(a)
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
