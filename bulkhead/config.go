package bulkhead

import (
	"errors"

	"github.com/resilienthttp/resilienthttp/internal/config"
)

// Config says how many calls may be in flight, and how many may wait.
type Config struct {
	// Disabled switches the bulkhead off.
	Disabled bool

	// MaxConcurrent is the number of slots. Zero is automatic: 96, growing to
	// 1,024 while calls queue and the host shows no strain.
	MaxConcurrent int

	// MaxQueue is the most calls that wait for a slot. Zero refuses at once. The
	// default is 10,000.
	MaxQueue int

	// Adaptive lets the number of slots also fall, to where the host is busy but
	// not queueing. While it is down, a call waits here for little longer than
	// the host takes to answer, and is then refused. A MaxConcurrent that is set
	// remains the upper limit.
	Adaptive bool
}

// DefaultConfig returns the Config that New starts from.
func DefaultConfig() Config { return Config{MaxQueue: 10_000} }

// Validate reports each field that is out of range.
func (c Config) Validate() error {
	return errors.Join(
		config.AtLeast("Bulkhead.MaxConcurrent", c.MaxConcurrent, 0),
		config.AtLeast("Bulkhead.MaxQueue", c.MaxQueue, 0),
	)
}
