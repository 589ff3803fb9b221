package breaker

import (
	"errors"
	"math"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/config"
)

// Config says when a breaker opens and closes.
//
// With Failures, FailureRatio, Window, SlowCall, Cooldown and Probes at their defaults,
// the breaker is automatic, and counts each call by its first attempt. It opens when the
// host has stopped answering, and refuses only calls that are like those which failed. A
// refusal takes as long as those failures did, but no longer than the host's usual latency,
// or than a second. Changing any of the six makes it a classic breaker, which counts
// calls after their retries, and refuses every call at once while it is open.
type Config struct {
	// Disabled switches the breaker off.
	Disabled bool

	// Failures opens the breaker after that many failures in a row. It is also the fewest failures at
	// which FailureRatio applies. In a classic breaker, zero is 5, but only once nothing has
	// succeeded for a second or a whole Window has passed.
	Failures int

	// FailureRatio is at most 1, which turns the ratio rule off. In a classic breaker, zero is 0.5.
	FailureRatio float64

	// Window is how far back FailureRatio looks. The default is 10 s.
	Window time.Duration

	// SlowCall, if set, makes an answer that took longer count as a failure. The
	// caller still gets it.
	SlowCall time.Duration

	// Cooldown is how long the breaker refuses calls before it lets one probe. Zero is
	// about a fortieth of the time that the host has been down, from 100 ms to 30 s.
	Cooldown time.Duration

	// Probes is the number of successes that close the breaker. The default is 1.
	Probes int

	// MaxWait is how long after its start any call may wait for the breaker. The
	// default is 0, which leaves that to the call's patience.
	MaxWait time.Duration

	// ObserveOnly makes the breaker change state and report as usual, but refuse
	// nothing unless it is forced open.
	ObserveOnly bool
}

// DefaultConfig returns the Config that New starts from.
func DefaultConfig() Config { return Config{Window: 10 * time.Second, Probes: 1} }

func (c Config) isClassic() bool {
	c.Disabled, c.MaxWait, c.ObserveOnly = false, 0, false
	return c != DefaultConfig()
}

// Validate reports each field that is out of range.
func (c Config) Validate() error {
	return errors.Join(
		config.AtLeast("Breaker.Failures", c.Failures, 0),
		config.Check(c.FailureRatio >= 0 && c.FailureRatio <= 1, "Breaker.FailureRatio", c.FailureRatio, "from 0 to 1"),
		config.AtLeast("Breaker.Window", c.Window, time.Millisecond),
		config.Span("Breaker.SlowCall", c.SlowCall),
		config.Span("Breaker.Cooldown", c.Cooldown),
		config.Check(c.Probes >= 1 && c.Probes <= math.MaxInt32, "Breaker.Probes", c.Probes, "from 1 to 2147483647"),
		config.Span("Breaker.MaxWait", c.MaxWait),
	)
}
