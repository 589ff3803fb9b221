package deadline

import "github.com/resilienthttp/resilienthttp/internal/config"

// Config says whether and how a host is told the caller's deadline.
type Config struct {
	// Enabled switches the header on. A Policy starts with it off.
	Enabled bool

	// Header is [HeaderMillis], the default, or [HeaderGRPC].
	Header Header
}

// DefaultConfig returns the Config that a Policy starts from.
func DefaultConfig() Config { return Config{Header: HeaderMillis} }

// Validate reports each field that is out of range.
func (c Config) Validate() error {
	h := c.Header.canonical()
	return config.Check(h == HeaderMillis || h == HeaderGRPC, "Deadline.Header", `"`+c.Header+`"`,
		string(HeaderMillis+" or "+HeaderGRPC))
}
