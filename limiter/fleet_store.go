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

// A failing store is probed after 100 ms, then 200 ms, 400 ms and so on, up to 1 s.
const minBackoff, maxBackoff = 100 * time.Millisecond, time.Second

// health is how the store has been doing.
type health struct {
	fault    transport.Reason // why the latest booking failed; empty while the store works
	reported transport.Reason // the fault that the observer was last told of
	askedAt  time.Time        // when the latest booking began
	workedAt time.Time        // when the store last answered outside an outage
	failedAt time.Time        // when the store last went from working to failing
	probeAt  time.Time        // when a failing store is next tried
	// settledAt is when the other replicas will have probed too, if the latest probe found the store back.
	// Until then they may be spending their shares unknown to the store, so the outage goes on.
	settledAt time.Time
}

// record notes how the booking that began at asked went. An empty fault is a success.
func (h *health) record(asked, now time.Time, fault transport.Reason) {
	if asked.Before(h.askedAt) { // a later booking has overtaken this one
		return
	}
	switch {
	case h.fault == "" && fault != "":
		h.failedAt = now
	case h.fault != "":
		// Each other replica probes within its backoff, which is at most the length of
		// the outage and at most maxBackoff. The rest is a margin for a late probe.
		h.settledAt = now.Add(min(now.Sub(h.workedAt), maxBackoff) + 2*minBackoff)
	case now.After(h.settledAt):
		h.workedAt = now
	}
	h.fault, h.askedAt, h.probeAt = fault, asked, now.Add(min(now.Sub(h.failedAt)+minBackoff, maxBackoff))
}

func (h *health) probeDue() bool { return h.fault != "" && time.Until(h.probeAt) <= 0 }

// startProbe reports whether a probe is due. If so, the caller must probe, and
// further probes are put off until that probe's result is recorded.
func (h *health) startProbe() bool {
	if !h.probeDue() {
		return false
	}
	h.probeAt = time.Now().Add(longestBooking)
	return true
}
