package breaker

import (
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/transport"
)

// leastTenants is how many tenants' breakers must be open for their host to count as down. One tenant may be failing by its own fault.
const leastTenants = 2

// forAll returns the breaker whose state is reported for the host or route of s. It changes no call's fate.
//
// That is s, unless the host is down for every tenant that calls it: leastTenants have open breakers, and no call has
// succeeded since the latest opened. Then it is the open breaker whose next probe is furthest off.
// Idle tenants say nothing either way: if 5 of 1,000 are calling and all 5 fail, the host is down.
func (s *state) forAll() *state {
	opened := s.tenantOpened.Load()
	if opened == 0 || !s.Closed() {
		return s
	}
	var open int
	var furthest *state
	var furthestProbe mono.Time
	for _, b := range append(s.tenants.All(), s) {
		b.mu.Lock()
		state, nextProbe := b.circuit.status()
		succeeded := lastSuccess(b.circuit)
		b.mu.Unlock()
		switch {
		case state != transport.BreakerClosed:
			open++
			if nextProbe >= furthestProbe {
				furthest, furthestProbe = b, nextProbe
			}
		case succeeded >= mono.Time(opened):
			s.tenantOpened.CompareAndSwap(opened, 0) // so that a host that is well is not scanned again
			return s
		}
	}
	if open < leastTenants {
		return s
	}
	return furthest
}

// lastSuccess returns when a call through c last succeeded, or zero.
func lastSuccess(c circuit) mono.Time {
	switch c := c.(type) {
	case *automatic:
		return c.lastSuccess
	case *classic:
		if c.lastSuccess > c.entered || c.successes.Sum(mono.Now()) > 0 { // or else it is only when c was made
			return c.lastSuccess
		}
	}
	return 0
}
