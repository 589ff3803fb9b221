package bulkhead

import (
	"cmp"
	"errors"

	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/transport"
)

// Config says how many calls may be in flight, and how many may wait.
type Config struct {
	// Disabled switches the bulkhead off.
	Disabled bool

	// MaxConcurrent is the number of slots. Zero is automatic: the limit is 10,000, and
	// comes down only when timeouts or 503s prove that the host cannot take so many. A host
	// that has answered nothing for 30 s gets no more once 1,024 are in flight, but for probes.
	MaxConcurrent int

	// MaxQueue is the most calls that wait for a slot. Zero refuses at once. The
	// default is 50,000. A call with patience waits even if the queue is full.
	// Under Policy.Partition, so many may also wait for each tenant's share.
	MaxQueue int

	// Adaptive lets the limit come down before any call is lost, to where the host is
	// busy but not queueing. While it is down, a call waits here for little longer than
	// the host takes to answer, and is then refused. A MaxConcurrent that is set
	// remains the upper limit.
	Adaptive bool
}

// DefaultConfig returns the Config that New starts from.
func DefaultConfig() Config { return Config{MaxQueue: 50_000} }

func (c Config) isAutomatic() bool { return c.MaxConcurrent == 0 || c.Adaptive }

// ceiling is the hard limit where MaxConcurrent is not set.
const ceiling = 10_000

func (c Config) hardLimit() int { return cmp.Or(c.MaxConcurrent, ceiling) }

func (c Config) hardRule() transport.RuleName {
	if c.MaxConcurrent == 0 {
		return transport.RuleDemand
	}
	return transport.RuleMaxConcurrent
}

// Validate reports each field that is out of range.
func (c Config) Validate() error {
	return errors.Join(
		config.AtLeast("Bulkhead.MaxConcurrent", c.MaxConcurrent, 0),
		config.AtLeast("Bulkhead.MaxQueue", c.MaxQueue, 0),
	)
}
