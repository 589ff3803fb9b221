package retry

import (
	"errors"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/enum"
)

// Config says how often and how soon a request is sent again.
type Config struct {
	// Disabled switches off retries, hedging and generated keys. It leaves the
	// guard that stops net/http from resending a request that the host may have processed.
	Disabled bool

	// MaxAttempts is the most attempts that one call makes, the first and any hedge
	// included. The default is 3, which a call with patience may exceed.
	MaxAttempts int

	// BaseDelay is the ceiling of the first delay, which doubles with each
	// failure up to MaxDelay. Each delay is drawn at random below its ceiling.
	// The defaults are 50 ms and 2 s.
	BaseDelay, MaxDelay time.Duration

	// MaxRetryAfter is the longest Retry-After that is waited out. A response
	// that asks for more is returned at once. The default is 10 s, or the
	// call's patience if that is longer.
	MaxRetryAfter time.Duration

	// Idempotent says which requests the host can take twice, beside reads and
	// those with an Idempotency-Key. They are resent also after an attempt that
	// may have taken effect. The default is [OnlyReads].
	Idempotent Idempotence

	// GenerateKeys gives a random Idempotency-Key, one for each call, to writes
	// that would otherwise be unsafe to resend. Set it only for a host that
	// honours that header. An unconditional PUT or DELETE gets none, since many
	// such hosts ignore it there; Idempotent covers those.
	GenerateKeys bool

	Hedge HedgeConfig
}

// Idempotence is a set of requests that a host can take twice, or late, without harm.
type Idempotence int

// The sets, smallest first.
const (
	OnlyReads    Idempotence = iota // no write without a key
	PutAndDelete                    // PUT and DELETE, unless an If- header makes them conditional
	AllRequests                     // any method, POST included
)

// String returns "only reads", "put and delete" or "all requests".
func (i Idempotence) String() string {
	return enum.Name(i, OnlyReads, "only reads", "put and delete", "all requests")
}

// HedgeConfig says when a slow request is joined by a second one. Only GET, HEAD
// and requests marked safe are hedged. Hedges add at most 5% to the load, and
// stop while the host is failing.
type HedgeConfig struct {
	// Enabled switches hedging on.
	Enabled bool

	// Delay is how long the first request is given. Zero is automatic: half as
	// much again as the time within which nine in ten recent answers came.
	Delay time.Duration
}

const (
	defaultAttempts      = 3
	defaultMaxDelay      = 2 * time.Second
	defaultMaxRetryAfter = 10 * time.Second
)

// DefaultConfig returns the Config that New starts from.
func DefaultConfig() Config {
	return Config{
		MaxAttempts:   defaultAttempts,
		BaseDelay:     50 * time.Millisecond,
		MaxDelay:      defaultMaxDelay,
		MaxRetryAfter: defaultMaxRetryAfter,
	}
}

// Repeats reports whether c allows a request to be sent a second time.
func (c Config) Repeats() bool { return !c.Disabled && c.MaxAttempts > 1 }

// Validate reports each field that is out of range.
func (c Config) Validate() error {
	return errors.Join(
		config.AtLeast("Retry.MaxAttempts", c.MaxAttempts, 1),
		config.AtLeast("Retry.BaseDelay", c.BaseDelay, 0),
		config.AtLeast("Retry.MaxDelay", c.MaxDelay, 0),
		config.AtLeast("Retry.MaxRetryAfter", c.MaxRetryAfter, 0),
		config.Check(c.Idempotent >= OnlyReads && c.Idempotent <= AllRequests,
			"Retry.Idempotent", c.Idempotent, "retry.OnlyReads, PutAndDelete or AllRequests"),
		config.Span("Retry.Hedge.Delay", c.Hedge.Delay),
	)
}
