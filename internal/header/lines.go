package header

import (
	"net/http"
	"slices"
	"strings"
)

// Lines is a copy of a header, which is quicker to make and to search than a map.
type Lines []Line

// Line is one value of a field. The name is spelled as the header had it.
type Line struct{ Name, Value string }

// AppendLines appends the lines of h. Those of one key stay together, and in their order.
func AppendLines(lines Lines, h http.Header) Lines {
	lines = slices.Grow(lines, len(h))
	for name, values := range h {
		for _, value := range values {
			lines = append(lines, Line{name, value})
		}
	}
	return lines
}

// Values returns the values of the field name, in any letter case.
func (lines Lines) Values(name string) (values []string) {
	for _, line := range lines {
		if Is(line.Name, name) {
			values = append(values, line.Value)
		}
	}
	return values
}

// Get returns the first of Values without surrounding space, or "".
func (lines Lines) Get(name string) string {
	for _, line := range lines {
		if Is(line.Name, name) {
			return strings.TrimSpace(line.Value)
		}
	}
	return ""
}

// Match reports whether h has just these lines. It is a quick test, which also
// reports false for an equal header that repeats a field.
func (lines Lines) Match(h http.Header) bool {
	if len(h) != len(lines) {
		return false
	}
	for i, line := range lines {
		repeated := i > 0 && lines[i-1].Name == line.Name
		if values := h[line.Name]; repeated || len(values) != 1 || values[0] != line.Value {
			return false
		}
	}
	return true
}
