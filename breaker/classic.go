package breaker

import (
	"cmp"
	"errors"
	"net/http"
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
	// probePatience is the least time that a probe is given before another may take its place.
	probePatience = 3 * time.Second
)

// What gobreaker is told of each verdict.
var (
	errFailure = errors.New("failure")
	errNeither = errors.New("neither")
	errorOf    = [...]error{neither: errNeither, success: nil, failure: errFailure}
)

// classic is the circuit of a breaker whose numbers the user has set. It is the
// textbook state machine, and gobreaker runs it.
type classic struct {
	countsCalls
	cfg     Config
	machine *gobreaker.TwoStepCircuitBreaker[struct{}]

	state    gobreaker.State // as machine last said
	cooldown time.Duration   // the Timeout of machine
	why      transport.Rule  // why the circuit last opened or closed
	entered  mono.Time       // when state began
	probes   []*place        // that hold a half-open place, oldest first

	// gobreaker's own window forgets a failure that took longer than the window, which
	// is what a hung host produces. So the ratio is counted here.
	successes, failures window.Counter
	lastSuccess         mono.Time
}

// place is one of the places that a half-open breaker has for probes.
type place struct {
	sent     mono.Time
	patience time.Duration // after which another probe may take it
	done     func(error)
}

func newClassic(cfg Config) *classic {
	k := &classic{cfg: cfg, cooldown: cmp.Or(cfg.Cooldown, soonestProbe)}
	k.machine = k.newMachine()
	k.enter(gobreaker.StateClosed)
	return k
}

func (k *classic) newMachine() (machine *gobreaker.TwoStepCircuitBreaker[struct{}]) {
	return gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		MaxRequests: uint32(k.cfg.Probes),
		Timeout:     k.cooldown - time.Nanosecond, // gobreaker turns half-open only after Timeout, not at it
		ReadyToTrip: func(counts gobreaker.Counts) bool { return k.state != gobreaker.StateClosed || k.shouldOpen(counts) },
		IsExcluded:  func(err error) bool { return errors.Is(err, errNeither) },
		OnStateChange: func(_ string, _, to gobreaker.State) {
			if machine == k.machine {
				k.enter(to)
			}
		},
	})
}

func (k *classic) enter(state gobreaker.State) {
	now := mono.Now()
	if state == gobreaker.StateClosed {
		k.why = transport.Rule{Name: transport.RuleRecovered}
		k.successes, k.failures, k.lastSuccess = window.New(k.cfg.Window), window.New(k.cfg.Window), now
	} else if k.state == gobreaker.StateHalfOpen {
		k.why = transport.Rule{Name: transport.RuleProbeFailed}
	}
	k.state, k.entered, k.probes = state, now, nil
}

func (k *classic) shouldOpen(counts gobreaker.Counts) bool {
	now, least := mono.Now(), cmp.Or(k.cfg.Failures, leastFailures)
	failures := k.failures.Sum(now)
	overRatio := failures >= least && float64(failures) > cmp.Or(k.cfg.FailureRatio, defaultRatio)*float64(failures+k.successes.Sum(now))
	k.why = transport.Rule{Name: transport.RuleFailureRatio, Count: failures, Span: k.cfg.Window}
	if k.cfg.Failures == 0 && now.Sub(k.lastSuccess) < leastSpan { // a blip, unless a whole Window says otherwise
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
	if state != transport.BreakerClosed {
		if turn := turnToProbe(&c, due); turn != due && turn > mono.Now() {
			return ticket{}, &denial{nextProbe: turn, probing: state == transport.BreakerHalfOpen}
		}
	}
	if k.probesFull() && due <= mono.Now() {
		k.release(k.probes[0], neither) // a probe that hangs must not keep a recovered host shut
	}
	done, err := k.machine.Allow()
	if err != nil {
		_, until := k.status()
		return ticket{}, &denial{nextProbe: until, probing: k.state == gobreaker.StateHalfOpen}
	}
	t := ticket{issuer: k, done: done}
	if k.state != gobreaker.StateClosed {
		t.passed, t.place = true, &place{sent: mono.Now(), patience: max(k.cooldown, 2*c.Expected.Slowest, probePatience), done: done}
		k.probes = append(k.probes, t.place)
	}
	return t, nil
}

func (k *classic) record(t ticket, o outcome) {
	before := k.state
	switch {
	case t.place != nil:
		k.release(t.place, o.verdict)
	case o.verdict == success && before == gobreaker.StateClosed:
		k.successes.Add(o.ended)
		k.lastSuccess = o.ended
		t.done(nil)
	case o.verdict == failure && o.start >= k.entered:
		k.failures.Add(mono.Now())
		fallthrough
	default:
		t.done(errorOf[o.verdict])
	}
	if k.state == gobreaker.StateOpen && before != k.state && k.cfg.Cooldown == 0 {
		k.reopenFor(probeInterval(mono.Now().Sub(k.lastSuccess)))
	}
}

func (k *classic) bodyFailed(_ *http.Request, o outcome, counted bool) {
	if counted || k.state != gobreaker.StateClosed || o.start < k.entered {
		return
	}
	if done, err := k.machine.Allow(); err == nil {
		k.record(ticket{done: done}, o)
	}
}

// release ends a probe, unless it has lost its place already.
func (k *classic) release(probe *place, v verdict) {
	if i := slices.Index(k.probes, probe); i >= 0 {
		k.probes = slices.Delete(k.probes, i, i+1)
		probe.done(errorOf[v])
	}
}

// reopenFor gives an open breaker an automatic cooldown. gobreaker's Timeout is
// fixed, so that takes a new machine, which one failure opens.
func (k *classic) reopenFor(cooldown time.Duration) {
	k.cooldown = cooldown
	k.machine = k.newMachine()
	if done, err := k.machine.Allow(); err == nil {
		done(errFailure)
	}
}

func (k *classic) status() (transport.BreakerState, mono.Time) {
	switch {
	case k.state == gobreaker.StateClosed:
		return transport.BreakerClosed, mono.Never
	case k.state == gobreaker.StateOpen:
		return transport.BreakerOpen, k.entered.Add(k.cooldown)
	case k.probesFull():
		return transport.BreakerHalfOpen, k.probes[0].sent.Add(k.probes[0].patience)
	}
	return transport.BreakerHalfOpen, k.entered
}

// probesFull reports whether a half-open breaker has no place for another probe.
func (k *classic) probesFull() bool {
	return len(k.probes) > 0 && int(k.machine.Counts().TotalSuccesses)+len(k.probes) >= k.cfg.Probes
}
