package fallback

import (
	"math"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/config"
)

// AsServerAllows is the default [Config.MaxStale]. An answer is stored only if the
// server offers it for reuse, by a freshness lifetime above zero (max-age,
// s-maxage, Expires) or by stale-if-error. It may be served for its lifetime plus
// its stale-if-error, or without that for one more lifetime, and at most 5 minutes
// past its lifetime. That second lifetime covers only a host that fails or cannot be
// reached, and not a 429 or a limit of our own.
//
// A transport underneath that is neither net/http's nor this module's may pick
// credentials by context, and so may a Proxy function of your own. Over those the
// answer must also be public, unless [Config.Key] is set.
const AsServerAllows time.Duration = math.MinInt64 + 1

// Config says what answers a call that has failed.
type Config struct {
	// Disabled switches off both the stale cache and Respond.
	Disabled bool

	// MaxStale is how long after its receipt an answer may be served. A positive
	// value covers every 200 that the server does not forbid, whether or not it is
	// offered for reuse. Zero stores nothing. The default is [AsServerAllows].
	MaxStale time.Duration

	// Respond, if set, answers when there is no stale copy.
	Respond Responder

	// Key, if set, says whose request this is. It adds to the URL and headers
	// that already keep callers apart. Without it, nothing is stored when a
	// transport underneath is seen to add credentials. Set it beside MaxStale if
	// one may add them unseen.
	Key func(*http.Request) string
}

// DefaultConfig returns the Config that New starts from.
func DefaultConfig() Config { return Config{MaxStale: AsServerAllows} }

// Validate reports each field that is out of range.
func (c Config) Validate() error {
	if c.MaxStale == AsServerAllows {
		return nil
	}
	return config.Span("Fallback.MaxStale", c.MaxStale)
}
