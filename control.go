package resilienthttp

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/degrade"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// controls is what an operator has set.
type controls struct {
	level atomic.Int64

	mu     sync.Mutex
	forced map[hostname.Pattern]breaker.Mode
}

// Level returns the level that the breakers show, or the one given to
// [Transport.SetLevel] if that is worse. They show Minimal while that of a
// critical host is not closed, and Degraded for any other host that a pattern
// names exactly. Routes and tenants count as they do for [Transport.Down].
func (t *Transport) Level() degrade.Level {
	level := degrade.Level(t.controls.level.Load())
	for e := range t.mattering {
		switch s := e.Value; {
		case !s.down():
		case s.policy().Priority == degrade.Critical:
			return max(level, degrade.Minimal)
		default:
			level = max(level, degrade.Degraded)
		}
	}
	return level
}

// SetLevel sheds calls by their priority until it is called with Normal. A shed
// call goes straight to its fallback, or fails with a [*transport.RejectedError]
// around [degrade.ErrShed]. A level that only the breakers show sheds nothing.
func (t *Transport) SetLevel(level degrade.Level) {
	t.controls.level.Store(int64(min(max(level, degrade.Normal), degrade.Maintenance)))
}

// shed returns the layer that enforces SetLevel for a host of the given priority.
func (c *controls) shed(ofHost degrade.Priority) stack.CallLayer {
	return func(next stack.Caller) stack.Caller {
		return func(call stack.Call) stack.Result {
			priority := ofHost
			if own := call.Options.Priority; own != nil {
				priority = *own
			}
			if sheds(degrade.Level(c.level.Load()), priority) {
				return call.Refuse(degrade.ErrShed, transport.ReasonShed, transport.Rule{Name: transport.RuleOperator}, 0)
			}
			return next(call)
		}
	}
}

func sheds(l degrade.Level, p degrade.Priority) bool {
	return l == degrade.Maintenance || l == degrade.Minimal && p < degrade.Critical || l == degrade.Degraded && p < degrade.Standard
}

// SetBreaker forces open or closed the breakers of the hosts that match pattern,
// also of those not called yet, and of their routes and partitions. Giving the same pattern [breaker.Automatic]
// releases them. Where forced patterns overlap, the most specific holds.
//
// It fails for a bad pattern or mode, and for a host whose breaker is disabled.
func (t *Transport) SetBreaker(pattern string, mode breaker.Mode) error {
	p, err := parsePattern(pattern)
	switch {
	case err != nil:
		return err
	case mode < breaker.Automatic || mode > breaker.ForcedClosed:
		return fmt.Errorf("resilienthttp: breaker mode is %d, must be Automatic, ForcedOpen or ForcedClosed", mode)
	case t.rules.Load().match(p.Example()).policy.Breaker.Disabled:
		return fmt.Errorf("resilienthttp: host %q has Breaker.Disabled, so there is no breaker to set", p)
	}
	t.controls.force(p, mode)
	known := false
	for _, e := range t.hosts.All() {
		if p.Matches(e.Value.addr) {
			t.controls.apply(e.Value)
			known = true
		}
	}
	if !known && !p.Wildcard && mode == breaker.ForcedOpen {
		t.acquire(p.Example()).Release() // so that it shows before its first call
	}
	return nil
}

func (c *controls) force(p hostname.Pattern, mode breaker.Mode) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if mode == breaker.Automatic {
		delete(c.forced, p)
		return
	}
	if c.forced == nil {
		c.forced = map[hostname.Pattern]breaker.Mode{}
	}
	c.forced[p] = mode
}

// apply gives the breakers of s their mode. That tells observers, so no lock is held,
// and it checks afterwards that the mode has not changed meanwhile.
func (c *controls) apply(s *service) {
	for settled := false; !settled; {
		mode := c.modeOf(s.addr)
		if from, to := s.setMode(mode); from != to {
			s.Note(nil, transport.Event{Kind: transport.KindBreaker, From: from, To: to, Rule: transport.Rule{Name: transport.RuleOperator}})
		}
		settled = mode == c.modeOf(s.addr)
	}
}

func (c *controls) modeOf(addr hostname.Addr) breaker.Mode {
	c.mu.Lock()
	defer c.mu.Unlock()
	return hostname.Lookup(c.forced, addr) // the zero Mode is Automatic
}
