package timeout

import (
	"errors"
	"math"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/dial"
)

// Config holds the time limits. An earlier deadline on the request's context
// always wins.
type Config struct {
	// Disabled switches off every limit but Connect, which it leaves at its default.
	Disabled bool

	// Total limits a call until its response headers, queueing and backoff included.
	//
	// Zero is automatic. A caller's deadline is then the only limit. With no deadline,
	// a read gets 30 s, or up to 15 minutes if its kind has been slow or was cut before. A
	// write gets 15 minutes, however quick its kind has been, since a cut leaves its outcome
	// unknown. A long poll gets what it asks for, a tenth of that and 30 s more, though a
	// write never gets less than 15 minutes. An RPC stream has no limit.
	// A 1xx response gives a read another 30 s, unless its kind has been answering within a second.
	//
	// Total and Attempt pause while an upload moves, unless its body has at most 64 KiB and a GetBody.
	Total time.Duration

	// Attempt limits one attempt until its response headers, so that one which hangs
	// can be retried. Zero sets no limit.
	Attempt time.Duration

	// Connect limits the dial of one address by our base transport, not counting its lookup.
	//
	// The default of 3 s ends only the wait of an attempt that can be retried. The dial goes
	// on and may serve the retry, and the last attempt waits for as long as the dialer
	// allows. Any other value ends the dial itself. Zero leaves only the dialer's own limit.
	Connect time.Duration

	// BodyIdle is the longest that one Read of the response body may block. Upgrades,
	// declared streams and the answers to requests that ask to watch or follow are
	// exempt. The default is [AutomaticIdle]; zero means no limit.
	BodyIdle time.Duration

	// StreamIdle is BodyIdle for the streams and watches that are exempt from it.
	// Set it well above the gap between their heartbeats. Zero sets no limit.
	StreamIdle time.Duration

	// Body limits a whole response body, a stream too, from its headers to its last
	// byte. The reader's own pauses and any resuming count. Zero sets no limit.
	Body time.Duration
}

// AutomaticIdle is the default [Config.BodyIdle]. A Read may block for 30 s. But a
// body of unknown length that pauses at its start or after a newline may be a stream
// between two messages, and gets 15 minutes. If the caller has a deadline, that takes
// the place of both limits.
const AutomaticIdle time.Duration = math.MinInt64 + 1

// DefaultConfig returns the Config that New starts from.
func DefaultConfig() Config { return Config{Connect: dial.DefaultTimeout, BodyIdle: AutomaticIdle} }

// Validate reports each field that is out of range.
func (c Config) Validate() error {
	if c.BodyIdle == AutomaticIdle {
		c.BodyIdle = 0
	}
	return errors.Join(
		config.Span("Timeout.Total", c.Total),
		config.Span("Timeout.Attempt", c.Attempt),
		config.Span("Timeout.Connect", c.Connect),
		config.Span("Timeout.BodyIdle", c.BodyIdle),
		config.Span("Timeout.StreamIdle", c.StreamIdle),
		config.Span("Timeout.Body", c.Body),
	)
}
