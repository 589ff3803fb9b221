package header

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// longest is the most that any header can say. RFC 9111 clamps at the same value.
const longest = (1 << 31) * time.Second

// RetryAfter returns the wait that Retry-After, or a variant in milliseconds, asks
// for. It reports false if none is there or makes sense.
func RetryAfter(h http.Header) (time.Duration, bool) {
	for _, name := range [...]string{"Retry-After-Ms", "X-Ms-Retry-After-Ms"} {
		if wait, ok := Span(Get(h, name), time.Millisecond); ok {
			return wait, true
		}
	}
	value := Get(h, "Retry-After")
	if wait, ok := Span(value, time.Second); ok {
		return wait, true
	}
	if date, ok := Date(value); ok {
		return Until(date, h), true
	}
	return 0, false
}

// Number reads a non-negative decimal number, such as "2" or "0.25". One that is
// too large to hold is infinite.
func Number(value string) (float64, bool) {
	if value == "" || strings.TrimLeft(value, "0123456789.") != "" {
		return 0, false
	}
	n, err := strconv.ParseFloat(value, 64)
	return n, err == nil || math.IsInf(n, 1)
}

// Amount reads a [Number] of units.
func Amount(value string, unit time.Duration) (time.Duration, bool) {
	n, ok := Number(value)
	return time.Duration(math.Round(min(n*float64(unit), float64(longest)))), ok
}

// Span reads an [Amount], or a time that has its own unit, such as "2s" or "6m0s".
func Span(value string, unit time.Duration) (time.Duration, bool) {
	value, _, _ = strings.Cut(value, ",") // a proxy may have joined two lines
	if d, ok := Amount(strings.TrimSpace(value), unit); ok || value == "" {
		return d, ok
	}
	d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(value, " ", "")))
	return min(max(d, 0), longest), err == nil && d >= 0
}

// Date reads the three HTTP date forms, their common misspellings, and RFC 3339 with or without seconds.
func Date(value string) (time.Time, bool) {
	// The usual spelling, and values such as "Expires: 0", are settled without an allocation.
	if len(value) < len("2006-01-02") {
		return time.Time{}, false
	}
	if date, err := time.Parse(http.TimeFormat, value); err == nil {
		return date, true
	}
	value = strings.ToUpper(strings.Join(strings.Fields(value), " "))
	if rest, ok := strings.CutSuffix(value, " UTC"); ok {
		value = rest + " GMT"
	}
	for _, layout := range [...]string{
		"Mon, 2 Jan 2006 15:04:05 GMT",
		"Mon, 2 Jan 2006 15:04:05 -0700",
		"Mon, 2-Jan-2006 15:04:05 GMT",
		"Monday, 2-Jan-06 15:04:05 GMT",
		time.ANSIC,
		time.RFC3339,
		"2006-01-02T15:04Z07:00",
	} {
		if date, err := time.Parse(layout, value); err == nil {
			return date, true
		}
	}
	return time.Time{}, false
}

// Until returns the time left before date by the clock of the server that sent
// h, which may be far from ours. A date in the past gives 0.
func Until(date time.Time, h http.Header) time.Duration {
	now, ok := Date(Get(h, "Date"))
	if !ok {
		now = time.Now()
	}
	return min(max(date.Sub(now), 0), longest)
}
