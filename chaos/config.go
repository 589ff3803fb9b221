package chaos

import (
	"errors"
	"fmt"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
)

// Config says which faults are injected. By default there are none.
type Config struct {
	// Seed decides which requests are struck. With the same seed and faults, the
	// same requests in the same order meet the same fate.
	Seed uint64

	// Faults are tried in order on each request, and the first that strikes applies.
	Faults []Fault
}

// Fault is one thing that goes wrong. It has a Latency, or one of Status, Err,
// Hang and CutAfter, or a Latency and then one of those.
type Fault struct {
	// Host is "name", "name:port" or "*.suffix". Empty means every host.
	Host string
	// Rate is the chance that it strikes a request: above 0 and at most 1.
	Rate float64

	// Latency delays the request.
	Latency time.Duration

	// Status answers in the host's place, with a code from 200 to 599 and no body.
	Status int
	// Err fails the request without sending it. [ErrReset] is one that is retried.
	Err error
	// Hang holds the request, unsent, until its context ends.
	Hang bool
	// CutAfter sends the request, and fails a response body that is longer than
	// this many bytes with io.ErrUnexpectedEOF at that point.
	CutAfter int64
}

// DefaultConfig returns the Config that New starts from.
func DefaultConfig() Config { return Config{} }

// Validate reports each field that is out of range.
func (c Config) Validate() error {
	var errs []error
	for i, f := range c.Faults {
		errs = append(errs, f.validate(fmt.Sprintf("chaos.Config.Faults[%d]", i)))
	}
	return errors.Join(errs...)
}

func (f *Fault) validate(name string) error {
	_, badHost := f.pattern()
	if badHost != nil {
		badHost = fmt.Errorf("%s.Host is %q: %w", name, f.Host, badHost)
	}
	effects := 0
	for _, set := range [...]bool{f.Status != 0, f.Err != nil, f.Hang, f.CutAfter != 0} {
		if set {
			effects++
		}
	}
	return errors.Join(
		badHost,
		config.Check(f.Rate > 0 && f.Rate <= 1, name+".Rate", f.Rate, "above 0 and at most 1"),
		config.Span(name+".Latency", f.Latency),
		config.Check(f.Status == 0 || f.Status >= 200 && f.Status <= 599, name+".Status", f.Status, "from 200 to 599"),
		config.AtLeast(name+".CutAfter", f.CutAfter, 0),
		config.Check(effects <= 1, name, "ambiguous", "given only one of Status, Err, Hang and CutAfter"),
		config.Check(effects > 0 || f.Latency != 0, name, "harmless", "given a Latency, Status, Err, Hang or CutAfter"),
	)
}

// pattern returns nil for a fault of every host.
func (f *Fault) pattern() (*hostname.Pattern, error) {
	if f.Host == "" {
		return nil, nil
	}
	p, err := hostname.Parse(f.Host)
	return &p, err
}
