package breaker

import (
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

const (
	// A kind of request with a record of leastRecord answers has gone silent when
	// its attempts in flight are overdue by silentMargin, and by leastSpan.
	leastRecord  = 10
	silentMargin = 3
	// A call is held for at most longestHold, and is left time for an answer that is
	// worstSlowdown times slower than usual.
	longestHold   = 30 * time.Second
	worstSlowdown = 25
)

// silence holds calls back from a host that has stopped answering their kind, before
// any has failed. Callers with long deadlines would otherwise all hang there, and a
// write that hangs can be neither repeated nor withdrawn. A call is held only for
// the time that it can spare, and is then sent. Meanwhile some calls go as probes.
type silence struct{ nextProbe mono.Time }

// admit returns a denial if c is to be held.
func (s *silence) admit(c stack.Call) *denial {
	if c.Expected.SilentSince == 0 || c.Expected.Answers < leastRecord {
		return nil
	}
	latency, now := c.Latency(), mono.Now()
	silent := now.Sub(latency.SilentSince)
	until := min(c.Start.Add(longestHold), c.Deadline.Add(-worstSlowdown*latency.Usual))
	switch {
	case latency.SilentSince == 0, silent < max(leastSpan, silentMargin*latency.Slowest), now >= until:
		return nil
	case now >= s.nextProbe:
		s.nextProbe = now.Add(probeInterval(silent))
		return nil
	}
	return &denial{until: s.nextProbe, patience: until, holds: true, rule: transport.Rule{Name: transport.RuleSilence, Span: silent}}
}
