package breaker

import (
	"errors"
	"math"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/config"
)

// Config says when a breaker opens and closes. It counts calls, after their retries.
type Config struct {
	// Disabled switches the breaker off.
	Disabled bool

	// Failures opens the breaker at that many failures in a row, or at that many
	// that are over FailureRatio of the calls in Window.
	//
	// Zero is automatic. Once nothing has succeeded for a second, it opens at 5
	// in a row that are not plain 500s, or at 5 that are over the ratio. When it
	// has been closed for a whole Window, the ratio alone opens it.
	Failures int

	// FailureRatio is above 0 and at most 1, which turns the ratio rule off. The
	// default is 0.5.
	FailureRatio float64

	// Window is how far back FailureRatio looks. The default is 10 s.
	Window time.Duration

	// SlowCall, if set, makes an answer that took longer count as a failure. The
	// caller still gets it.
	SlowCall time.Duration

	// Cooldown is how long the breaker refuses every call before it lets one probe.
	//
	// Zero is automatic: about a tenth of the time that the host has been down,
	// from 100 ms to 30 s. Meanwhile a route that has not failed may probe, so
	// that one broken endpoint cannot shut out the rest.
	Cooldown time.Duration

	// Probes is the number of successes that close the breaker. The default is 1.
	Probes int

	// MaxWait is how long after its start a call may wait for the breaker. Set it
	// for a batch job, which would otherwise burn through its work list on
	// refusals. The default, 0, refuses at once.
	MaxWait time.Duration

	// ObserveOnly makes the breaker change state and report as usual, but refuse
	// nothing unless it is forced open.
	ObserveOnly bool
}

// DefaultConfig returns the Config that New starts from.
func DefaultConfig() Config {
	return Config{FailureRatio: 0.5, Window: 10 * time.Second, Probes: 1}
}

// Validate reports each field that is out of range.
func (c Config) Validate() error {
	return errors.Join(
		config.AtLeast("Breaker.Failures", c.Failures, 0),
		config.Check(c.FailureRatio > 0 && c.FailureRatio <= 1, "Breaker.FailureRatio", c.FailureRatio, "above 0 and at most 1"),
		config.AtLeast("Breaker.Window", c.Window, time.Millisecond),
		config.Span("Breaker.SlowCall", c.SlowCall),
		config.Span("Breaker.Cooldown", c.Cooldown),
		config.Check(c.Probes >= 1 && c.Probes <= math.MaxInt32, "Breaker.Probes", c.Probes, "from 1 to 2147483647"),
		config.Span("Breaker.MaxWait", c.MaxWait),
	)
}
