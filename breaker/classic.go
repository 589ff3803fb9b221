package breaker

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/internal/window"
	"github.com/resilienthttp/resilienthttp/transport"
)

const (
	defaultRatio = 0.5
	// leastProbeTime is the least time that a probe is given before a new probe may take its place.
	leastProbeTime = 3 * time.Second
)

// What gobreaker is told of each verdict.
var (
	errFailure = errors.New("failure")
	errNeither = errors.New("neither")
	errorOf    = [...]error{stack.Unclear: errNeither, stack.Good: nil, stack.Failed: errFailure}
)

// classic is the circuit of a breaker whose numbers the user has set. It is the textbook state
// machine. gobreaker makes every change of state, and counts the failure streak and the probes.
type classic struct {
	cfg     Config
	machine *gobreaker.TwoStepCircuitBreaker[struct{}]
	lines   lines

	state    gobreaker.State // as machine last said
	entered  mono.Time       // when state began
	why      transport.Rule  // why the circuit last opened or closed
	period   *closedPeriod   // the present one, or the last if the breaker is not closed
	cooldown time.Duration   // of the latest opening
	probes   []*classicProbe // in flight while half-open, oldest first

	// gobreaker's own window forgets a failure that took longer than the window, which
	// is what a hung host produces. So the ratio is counted here.
	successes, failures window.Counter
	lastSuccess         mono.Time
}

func newClassic(cfg Config) *classic {
	k := &classic{cfg: cfg}
	k.machine = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		MaxRequests: uint32(cfg.Probes),
		// gobreaker's Timeout is fixed, so it is the shortest cooldown, and admit waits out the rest of
		// a longer one. gobreaker turns half-open only after Timeout, not at it, and takes 0 for a minute.
		Timeout:       max(cmp.Or(cfg.Cooldown, probes.Soonest)-time.Nanosecond, time.Nanosecond),
		ReadyToTrip:   k.shouldOpen,
		IsExcluded:    func(err error) bool { return errors.Is(err, errNeither) },
		OnStateChange: func(_ string, _, to gobreaker.State) { k.enter(to) },
	})
	k.enter(gobreaker.StateClosed)
	return k
}

// enter follows the machine into a new state.
func (k *classic) enter(state gobreaker.State) {
	now := mono.Now()
	switch state {
	case gobreaker.StateClosed:
		k.why = transport.Rule{Name: transport.RuleRecovered}
		k.successes, k.failures = window.New(k.cfg.Window), window.New(k.cfg.Window)
		k.period, k.lastSuccess = &closedPeriod{k}, now
	case gobreaker.StateOpen:
		if k.state == gobreaker.StateHalfOpen {
			k.why = transport.Rule{Name: transport.RuleProbeFailed}
		}
		k.cooldown = cmp.Or(k.cfg.Cooldown, probes.Interval(now.Sub(k.lastSuccess)))
	}
	k.state, k.entered = state, now
	k.probes = nil
}

// shouldOpen is asked by the machine after each failure while it is closed.
func (k *classic) shouldOpen(counts gobreaker.Counts) bool {
	now, least := mono.Now(), cmp.Or(k.cfg.Failures, leastFailures)
	failures := k.failures.Sum(now)
	allowed := cmp.Or(k.cfg.FailureRatio, defaultRatio) * float64(failures+k.successes.Sum(now))
	overRatio := failures >= least && float64(failures) > allowed
	k.why = transport.Rule{Name: transport.RuleFailureRatio, Count: failures, Span: k.cfg.Window}
	// Unless the user has set Failures, a burst of failures within a second of a success is a
	// blip. It opens the breaker only by the ratio, and only once a whole Window has been counted.
	if k.cfg.Failures == 0 && now.Sub(k.lastSuccess) < leastSpan {
		return overRatio && now.Sub(k.entered) >= k.cfg.Window
	}
	if inARow := int(counts.ConsecutiveFailures); inARow >= least {
		k.why = transport.Rule{Name: transport.RuleFailures, Count: inARow}
		return true
	}
	return overRatio
}

func (k *classic) rule() transport.Rule { return k.why }

func (k *classic) admit(c stack.Call, _ bool, _ mono.Time) (ticket, *denial) {
	state, due := k.status()
	if state == transport.BreakerClosed {
		return k.period, nil
	}
	now, turn := mono.Now(), max(due, turnToProbe(&c, due))
	if now >= turn {
		if k.probesFull() { // the oldest probe is overdue, and must not keep a recovered host shut
			k.probes[0].record(outcome{verdict: stack.Unclear})
		}
		if done, err := k.machine.Allow(); err == nil {
			probe := &classicProbe{k, done, now.Add(max(k.cooldown, 2*c.Expected.Slowest, leastProbeTime))}
			k.probes = append(k.probes, probe)
			return probe, nil
		}
	}
	return nil, &denial{nextProbe: turn, probing: state == transport.BreakerHalfOpen, line: k.lines.of(&c)}
}

// closedPeriod is the ticket of all the calls that are admitted between a closing and the next opening.
type closedPeriod struct{ circuit *classic }

func (p *closedPeriod) record(o outcome) {
	k := p.circuit
	switch {
	case k.state != gobreaker.StateClosed: // only probes count now
		return
	case o.verdict == stack.Good:
		k.successes.Add(o.ended)
		k.lastSuccess = o.ended
	case o.verdict == stack.Failed && o.start >= k.entered:
		k.failures.Add(mono.Now())
	}
	if p != k.period { // a call from before the last opening is no part of the present failure streak
		return
	}
	if done, err := k.machine.Allow(); err == nil {
		done(errorOf[o.verdict])
	}
}

// classicProbe is the ticket of a call that holds one of a half-open breaker's places.
type classicProbe struct {
	circuit *classic
	done    func(error) // tells the machine
	overdue mono.Time   // from then on, another probe may take the place
}

// record ends the probe, unless it has lost its place already.
func (p *classicProbe) record(o outcome) {
	k := p.circuit
	if i := slices.Index(k.probes, p); i >= 0 {
		k.probes = slices.Delete(k.probes, i, i+1)
		p.done(errorOf[o.verdict])
	}
}

func (k *classic) status() (transport.BreakerState, mono.Time) {
	switch {
	case k.state == gobreaker.StateClosed:
		return transport.BreakerClosed, mono.Never
	case k.state == gobreaker.StateOpen:
		return transport.BreakerOpen, k.entered.Add(k.cooldown)
	case k.probesFull():
		return transport.BreakerHalfOpen, k.probes[0].overdue
	}
	return transport.BreakerHalfOpen, k.entered
}

// probesFull reports whether a half-open breaker has no place for another probe.
func (k *classic) probesFull() bool {
	return len(k.probes) > 0 && int(k.machine.Counts().TotalSuccesses)+len(k.probes) >= k.cfg.Probes
}
