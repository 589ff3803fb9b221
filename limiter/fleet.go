package limiter

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

const (
	// storeTimeout is the longest that a round trip to the store may take.
	storeTimeout = 50 * time.Millisecond
	// A failure shorter than hiccup may be this replica's alone, while the others use the whole limit.
	hiccup = time.Second
	// maxBatch is the most turns that one round trip asks for.
	maxBatch = 256

	defaultShare = 0.25
)

// fleet keeps to limits that a Store counts. The first waiter on the wire books
// turns for all who wait with it, so a replica has one round trip under way at
// most and holds one batch of turns. It is a meter, under its gate's lock.
type fleet struct {
	gate
	host *stack.Host
	cfg  Config

	booked bookings
	local  meters // stand in for the store
	health health
}

func newFleet(host *stack.Host, cfg Config) *fleet {
	cfg.Burst, cfg.Windows = cfg.burst(), slices.Clone(cfg.Windows)
	cfg.Fleet.LocalShare = cmp.Or(cfg.Fleet.LocalShare, defaultShare)
	f := &fleet{host: host, cfg: cfg, booked: newBookings(&cfg)}
	share := func(n int) int { return max(int(float64(n)*cfg.Fleet.LocalShare), 1) }
	windows := slices.Clone(cfg.Windows)
	for i := range windows {
		windows[i].Count = share(windows[i].Count)
	}
	f.local = newMeters(cfg.Rate*cfg.Fleet.LocalShare, share(cfg.Burst), windows)

	f.init(host, transport.ReasonRateLimited, f)
	f.wire.fetch = f.fetch
	// That many waiters keep the whole rate going through the slowest round trip.
	f.ahead = int(min(max(cfg.Rate*storeTimeout.Seconds(), 1), maxBatch))
	return f
}

type fleetPass struct {
	pass
	patience time.Duration // what is left of MaxWait
}

// paceCall holds a call while others of this replica are waiting on the wire.
func (f *fleet) paceCall(c *stack.Call, req *http.Request, next stack.Handler) (*http.Response, error) {
	last := mono.Now().Add(f.cfg.MaxWait)
	held, err := f.calls.await(c, req, f.cfg.MaxWait)
	if err != nil {
		return nil, f.turnedAway(err)
	}
	p := &fleetPass{pass{call: c, claimed: true}, mono.Until(last)}
	defer p.void(&f.gate)
	f.calls.report(req, held)
	return next(c, req.WithContext(context.WithValue(req.Context(), f, p)))
}

func (f *fleet) paceAttempt(c *stack.Call, req *http.Request, next stack.Handler) (*http.Response, error) {
	if err := f.pay(c, req); err != nil {
		return nil, err
	}
	return next(c, req)
}

// pay returns nil once an attempt has its turn.
func (f *fleet) pay(c *stack.Call, req *http.Request) error {
	p := req.Context().Value(f).(*fleetPass)
	patience := p.patience
	if !p.redeem(c) {
		f.claim()
		patience = f.cfg.MaxWait
	}
	defer f.unclaim()

	if f.dueForProbe() { // out of line, so that nobody else waits for a store that may still hang
		f.book(req, 1, 0)
	}
	before := f.announce(req)
	held, err := f.wire.await(c, req, patience)
	after := f.announce(req)
	if after.fault != "" {
		f.host.Emit(req, transport.Event{Kind: transport.KindFleetBypassed, Reason: after.fault})
	}
	if err != nil {
		return f.turnedAway(err)
	}
	if f.cfg.Fleet.Strict && (before.fault != "" || after.outages != before.outages) {
		cause := fmt.Errorf("%w: the fleet's store is failing (%s)", ErrLimited, cmp.Or(after.fault, before.fault, transport.ReasonError))
		return c.Refuse(cause, transport.ReasonFleetDown, time.Until(after.probeAt))
	}
	f.wire.report(req, held)
	return nil
}

func (f *fleet) dueForProbe() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.health.startProbe()
}

// announce returns the store's health, and tells the observer if that has changed.
func (f *fleet) announce(req *http.Request) health {
	f.mu.Lock()
	h := f.health
	f.health.announced = h.fault
	f.mu.Unlock()
	if h.announced != h.fault {
		f.host.Emit(req, transport.Event{Kind: transport.KindFleet, Reason: cmp.Or(h.fault, transport.ReasonResumed)})
	}
	return h
}

func (f *fleet) turnedAway(err error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.booked.missed++
	return err
}

func (f *fleet) wait(now time.Time, nth int) time.Duration {
	switch {
	case f.health.fault == "":
		return f.booked.wait(now, nth, f.wire.waiting)
	case f.cfg.Fleet.Strict:
		return 0 // for pay to refuse
	}
	return f.local.wait(now, nth)
}

func (f *fleet) take(now time.Time) bool {
	if f.health.fault != "" {
		if f.cfg.Fleet.Strict {
			return true
		}
		f.booked.owed++
		return f.local.take(now)
	}
	if !f.booked.take() {
		return false
	}
	// The local bucket is drained too, or each outage would begin with a burst.
	if b, ok := f.local[0].(bucket); ok {
		b.tokens.AllowN(now, 1)
	}
	return true
}

// fetch books turns for the waiters, if they have none and it is time to ask.
func (f *fleet) fetch(req *http.Request) bool {
	f.mu.Lock()
	within := max(mono.Until(f.wire.latest), 0)
	count := 0
	if f.health.fault == "" {
		count = f.booked.wanted(time.Now(), f.wire.waiting, within)
	}
	f.mu.Unlock()
	if count > 0 {
		f.book(req, count, within)
	}
	return count > 0
}

// book makes one round trip. The turns are for whoever waits, so it outlives the caller's cancellation.
func (f *fleet) book(req *http.Request, count int, within time.Duration) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(req.Context()), storeTimeout)
	defer cancel()
	turns, next, err := f.cfg.Fleet.Store.Book(ctx, Booking{
		Host: f.host.NameFor(req), Rate: f.cfg.Rate, Burst: f.cfg.Burst, Windows: f.cfg.Windows,
		Count: count, Within: min(within, MaxAhead),
	})
	fault := faultOf(err)

	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	if f.health.fault != "" && now.Sub(f.health.since) >= hiccup {
		f.booked.owed = 0
	}
	if f.health.record(now, fault); err == nil {
		f.booked.add(now, turns, next)
	}
	f.wake()
}
