package timeout

import (
	"errors"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/dial"
)

// Config holds the time limits. An earlier deadline on the request's context
// always wins.
type Config struct {
	// Disabled switches off Total, Attempt and BodyIdle, and leaves Connect at its default.
	Disabled bool

	// Total limits a call until its response headers, queueing and backoff
	// included. Zero is automatic: the caller's deadline, up to 10 minutes, or
	// 30 s when there is none; but never less than twice Attempt, and none for
	// gRPC and Connect streams.
	Total time.Duration

	// Attempt limits one attempt until its response headers. Zero is automatic:
	// 10 s, or twice the host's recent latency if that is longer, but only once a
	// call and only if another attempt can follow and have as long.
	Attempt time.Duration

	// Connect limits a dial by the base transport that a nil next stands for.
	// The default is 3 s; zero leaves only that transport's own limit.
	Connect time.Duration

	// BodyIdle is the longest that one Read of the response body may block.
	// Upgrades and declared streams are exempt. The default is 30 s; zero means
	// no limit.
	BodyIdle time.Duration
}

const (
	autoTotalMax    = 10 * time.Minute
	autoAttempt     = 10 * time.Second
	slowSpell       = 15 * time.Minute
	defaultBodyIdle = 30 * time.Second
)

// DefaultConfig returns the Config that New starts from.
func DefaultConfig() Config {
	return Config{Connect: dial.DefaultTimeout, BodyIdle: defaultBodyIdle}
}

// Validate reports each field that is out of range.
func (c Config) Validate() error {
	return errors.Join(
		config.Span("Timeout.Total", c.Total),
		config.Span("Timeout.Attempt", c.Attempt),
		config.Span("Timeout.Connect", c.Connect),
		config.Span("Timeout.BodyIdle", c.BodyIdle),
	)
}
