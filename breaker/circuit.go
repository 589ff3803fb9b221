package breaker

import (
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// gobreaker's cooldown is fixed, so it is set to the least there is, and
// circuit.notBefore stands in front of it. It has passed after settleTime.
const (
	machineCooldown = time.Nanosecond
	settleTime      = 2 * machineCooldown
)

// probePatience is the least time that a probe is given before another may join it.
const probePatience = 3 * time.Second

var errFailure = errors.New("failure")

// circuit decides which calls pass. gobreaker holds the state and is told each
// result that could change it; a success while closed cannot, and skips it.
type circuit struct {
	// free is the present period while calls pass freely, and otherwise 0.
	free         atomic.Uint64
	refusesUntil atomic.Int64 // notBefore, unless the breaker only observes

	mu      sync.Mutex
	period  uint64 // counts changes of state, so that a late result is not taken for a new one
	history history
	cfg     Config

	machine    *gobreaker.CircuitBreaker[struct{}] // nil until the first failure
	state      gobreaker.State                     // as machine last said, unless forced
	lastClosed uint64                              // the latest period in which it was closed
	mode       Mode
	notBefore  mono.Time     // when the next probe is due
	probes     int           // admitted in this period, less those that gave their place back
	changed    chan struct{} // closed when a denied call should ask again; nil if none waits
}

// pass is a call's admission.
type pass struct {
	period      uint64 // 0 if its result does not count
	probe       bool   // it holds one of the Probes places
	wouldRefuse bool
	change      change
}

// denial is a call's refusal, for now.
type denial struct {
	until    mono.Time
	probing  bool // a probe, or an operator, may close the breaker sooner
	settling bool // only gobreaker's own cooldown is in the way
	changed  <-chan struct{}
}

func (d *denial) retryAfter() time.Duration {
	if d.until == mono.Never {
		return 0
	}
	return mono.Until(d.until)
}

type change struct{ from, to gobreaker.State }

// configure adopts cfg. An open breaker stays open.
func (c *circuit) configure(cfg Config) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cfg = cfg; c.period == 0 {
		c.enter(gobreaker.StateClosed)
	}
}

func (c *circuit) newMachine() *gobreaker.CircuitBreaker[struct{}] {
	return gobreaker.NewCircuitBreaker[struct{}](gobreaker.Settings{
		MaxRequests: uint32(c.cfg.Probes),
		Timeout:     machineCooldown,
		ReadyToTrip: func(gobreaker.Counts) bool { return c.history.shouldOpen(&c.cfg, mono.Now()) },
		// It runs inside our own calls to machine, and so with c.mu held.
		OnStateChange: func(_ string, _, to gobreaker.State) { c.enter(to) },
	})
}

// enter begins a new period in state.
func (c *circuit) enter(state gobreaker.State) {
	c.state, c.probes = state, 0
	c.period++
	c.free.Store(0)
	switch now := mono.Now(); {
	case state == gobreaker.StateClosed:
		c.history = newHistory(c.cfg.Window, now)
		c.lastClosed = c.period
		c.hold(0)
		c.free.Store(c.period)
	case c.mode == ForcedOpen:
		c.hold(mono.Never)
	case state == gobreaker.StateOpen:
		c.hold(now.Add(c.history.cooldown(&c.cfg, now)))
	}
	c.wake()
}

func (c *circuit) wake() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

// hold sets the time of the next probe.
func (c *circuit) hold(until mono.Time) {
	c.notBefore = until
	if c.onlyObserves() {
		until = 0
	}
	c.refusesUntil.Store(int64(until))
}

func (c *circuit) onlyObserves() bool { return c.cfg.ObserveOnly && c.mode != ForcedOpen }

// freePass admits a call without the lock, if the breaker is closed.
func (c *circuit) freePass() (pass, bool) {
	period := c.free.Load()
	return pass{period: period}, period != 0
}

// peek says whether admit would let req through, and changes nothing.
func (c *circuit) peek(call stack.Call) (pass, *denial) {
	req := call.Req
	c.mu.Lock()
	defer c.mu.Unlock()
	if mono.Now() >= c.notBefore || c.mayTry(req) {
		return pass{}, nil
	}
	return pass{}, c.deny()
}

func (c *circuit) admit(call stack.Call) (pass, *denial) {
	req := call.Req
	c.mu.Lock()
	defer c.mu.Unlock()
	now, from := mono.Now(), c.state
	due := now >= c.notBefore
	switch {
	case from == gobreaker.StateClosed:
		return pass{period: c.period}, nil
	case !due && !c.mayTry(req) && c.onlyObserves():
		return pass{wouldRefuse: true}, nil
	case !due && !c.mayTry(req):
		return pass{}, c.deny()
	case c.machine.State() == gobreaker.StateOpen:
		return pass{}, &denial{settling: true}
	}
	if due {
		if c.probes++; c.probes >= c.cfg.Probes {
			c.hold(c.overdue(now, call.Service.Evidence.Host().Latency))
		}
	}
	return pass{period: c.period, probe: due, change: change{from, c.state}}, nil
}

// mayTry reports whether req may probe out of turn.
func (c *circuit) mayTry(req *http.Request) bool {
	return c.mode == Automatic && c.cfg.Cooldown == 0 && c.history.untried(req)
}

// overdue returns when a probe sent at now stops holding up the next one. A probe
// that hangs until a distant deadline must not keep a recovered host shut.
func (c *circuit) overdue(now mono.Time, latency time.Duration) mono.Time {
	return now.Add(max(c.history.cooldown(&c.cfg, now), 2*latency, probePatience))
}

func (c *circuit) deny() *denial {
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	return &denial{until: c.notBefore, probing: c.state == gobreaker.StateHalfOpen || c.mode == ForcedOpen, changed: c.changed}
}

// record counts the result of an admitted call.
func (c *circuit) record(p pass, req *http.Request, r result) change {
	c.mu.Lock()
	defer c.mu.Unlock()
	from := c.state
	switch {
	case c.mode != Automatic:
	case p.period != c.period:
		c.recordLate(p, req, r)
	case r.failed():
		c.history.fail(req, r)
		c.tell(errFailure)
	case r.verdict == success && from == gobreaker.StateClosed:
		c.history.succeed(r.ended)
	case r.verdict == success:
		c.tell(nil)
	case p.probe:
		c.probes--
		c.hold(mono.Now())
		c.wake()
	}
	return change{from, c.state}
}

// recordLate takes in a result from before the last change of state.
func (c *circuit) recordLate(p pass, req *http.Request, r result) {
	switch {
	case p.period == 0, c.state == gobreaker.StateClosed:
	case r.failed():
		c.history.blame(req, r)
	case r.verdict == success && p.period > c.lastClosed && c.cfg.Cooldown == 0:
		c.tell(nil) // a slow route's probe, overtaken by a quicker failure on another
	}
}

// tell gives gobreaker one result.
func (c *circuit) tell(result error) {
	if c.machine == nil {
		c.machine = c.newMachine()
	}
	_, _ = c.machine.Execute(func() (struct{}, error) { return struct{}{}, result }) // it hands result back
}

func (c *circuit) setMode(mode Mode) change {
	c.mu.Lock()
	defer c.mu.Unlock()
	from := c.state
	if mode == c.mode {
		return change{from, from}
	}
	c.mode, c.machine = mode, nil
	if mode == ForcedOpen {
		c.enter(gobreaker.StateOpen)
	} else {
		c.enter(gobreaker.StateClosed)
	}
	return change{from, c.state}
}

// status returns the state and the time of the next probe, or mono.Never.
func (c *circuit) status() (transport.BreakerState, mono.Time) {
	if c.free.Load() != 0 {
		return transport.BreakerClosed, mono.Never
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state == gobreaker.StateClosed {
		return stateName(c.state), mono.Never
	}
	return stateName(c.state), c.notBefore
}

func stateName(state gobreaker.State) transport.BreakerState {
	switch state {
	case gobreaker.StateOpen:
		return transport.BreakerOpen
	case gobreaker.StateHalfOpen:
		return transport.BreakerHalfOpen
	}
	return transport.BreakerClosed
}
