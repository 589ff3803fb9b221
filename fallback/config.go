package fallback

import (
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/config"
)

// Config says what answers a call that has failed.
type Config struct {
	// Disabled switches off both the stale cache and Respond.
	Disabled bool

	// MaxStale is how long after its receipt an answer may be served. The default
	// is 5 minutes; zero stores nothing.
	MaxStale time.Duration

	// Respond, if set, answers when there is no stale copy.
	Respond Responder

	// Key, if set, says whose request this is. It adds to the URL and headers
	// that already keep callers apart. Without it, nothing is stored when a
	// transport underneath adds credentials, since those are out of sight.
	Key func(*http.Request) string
}

// DefaultConfig returns the Config that New starts from.
func DefaultConfig() Config { return Config{MaxStale: 5 * time.Minute} }

// Validate reports each field that is out of range.
func (c Config) Validate() error { return config.Span("Fallback.MaxStale", c.MaxStale) }
