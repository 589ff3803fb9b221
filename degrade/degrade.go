// Package degrade names how much of its work a program is doing ([Level]) and
// how much a call matters ([Priority]). A client reports its level, and sheds
// calls by priority when an operator sets one.
package degrade

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/resilienthttp/resilienthttp/internal/enum"
)

// ErrShed is the cause of a refusal by the level that an operator has set.
var ErrShed = errors.New("degrade: shed at the level in force")

// Priority is how much a host, or one request, matters to the program.
type Priority int

// The priorities, least first. The zero value is Standard.
const (
	Optional Priority = iota - 1 // the program is whole without it
	Standard
	Critical // the program is of no use without it
)

// String returns "optional", "standard" or "critical".
func (p Priority) String() string { return enum.Name(p, Optional, "optional", "standard", "critical") }

// MarshalText returns the priority's name.
func (p Priority) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads a priority's name or number. Letter case and surrounding space make no difference.
func (p *Priority) UnmarshalText(text []byte) error {
	if n, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil && int(Optional) <= n && n <= int(Critical) {
		*p = Priority(n)
		return nil
	}
	return read(p, text, "priority", Optional, Critical)
}

// UnmarshalJSON reads a string or a number as [Priority.UnmarshalText] does. Null leaves p as it is.
func (p *Priority) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	var text string
	if json.Unmarshal(data, &text) != nil {
		text = string(data)
	}
	return p.UnmarshalText([]byte(text))
}

// Level is how far a program has degraded. A greater level is worse.
type Level int

// The levels, with what each sheds when an operator sets it.
const (
	Normal      Level = iota // nothing
	Degraded                 // optional calls
	Minimal                  // all but critical calls
	Maintenance              // all calls
)

// String returns the level's name in upper case, such as "DEGRADED".
func (l Level) String() string {
	return enum.Name(l, Normal, "NORMAL", "DEGRADED", "MINIMAL", "MAINTENANCE")
}

// MarshalText returns the level's name.
func (l Level) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// UnmarshalText reads a level's name. Letter case and surrounding space make no difference.
func (l *Level) UnmarshalText(text []byte) error { return read(l, text, "level", Normal, Maintenance) }

// read sets v to the value from first to last that text names.
func read[T Priority | Level](v *T, text []byte, what string, first, last T) error {
	var names []string
	for value := first; value <= last; value++ {
		name := fmt.Sprint(value)
		if strings.EqualFold(strings.TrimSpace(string(text)), name) {
			*v = value
			return nil
		}
		names = append(names, name)
	}
	return fmt.Errorf("degrade: %s is %q, must be %s or %v", what, text, strings.Join(names[:len(names)-1], ", "), last)
}
