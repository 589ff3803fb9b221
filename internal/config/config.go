// Package config builds and checks the Config of a decorator.
package config

import (
	"fmt"
	"time"
)

// Build applies edits to c and returns it. It panics if the result is not valid.
func Build[C interface{ Validate() error }](c C, edits []func(*C)) C {
	for _, edit := range edits {
		if edit != nil {
			edit(&c)
		}
	}
	if err := c.Validate(); err != nil {
		panic(fmt.Errorf("resilienthttp: %w", err))
	}
	return c
}

// Check returns nil if ok, and otherwise an error that names the field, its
// value and what is allowed.
func Check[T any](ok bool, field string, value T, allowed string) error {
	if ok {
		return nil
	}
	return fmt.Errorf("%s is %v, must be %s", field, value, allowed)
}

// AtLeast checks that value is least or more.
func AtLeast[T ~int | ~int64](field string, value, least T) error {
	if value >= least {
		return nil
	}
	return Check(false, field, value, fmt.Sprintf("at least %v", least))
}

// Span checks a duration for which 0 has a meaning of its own. Below a
// microsecond, its writer has surely left out the unit.
func Span(field string, d time.Duration) error {
	return Check(d == 0 || d >= time.Microsecond, field, d, "0 or at least 1µs (write 5*time.Second, not 5)")
}
