// Package quota reads what a server says of its rate limits, in the IETF
// RateLimit fields and in the X-RateLimit family.
package quota

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/header"
)

const (
	// MaxStatements is the most that is read from one response.
	MaxStatements = 8
	// Longest is the longest believable wait. A longer one is nonsense.
	Longest = 24 * time.Hour

	maxName   = 64
	maxNumber = 1e15
)

// Statement is what one response says of one limit.
type Statement struct {
	// Name tells the limit from the server's others.
	Name string
	// Remaining is what is left of Limit, which is 0 if it is not stated.
	Remaining, Limit float64
	// Reset is the time until there is more. It is above 0 and at most Longest.
	Reset time.Duration
	// Window is the span that Limit is for, or 0 if it is not stated.
	Window time.Duration
	// Steady says that the limit refills all the time, and is full at Reset.
	Steady bool
	// Units says that it counts something other than requests, such as tokens.
	Units bool
}

// A family is one way to spread a statement over several headers.
type family struct {
	remaining, limit, reset, resetAfter string
	kind                                Statement
}

func spelled(pattern string, kind Statement) family {
	name := func(part string) string { return fmt.Sprintf(pattern, part) }
	kind.Name = pattern
	return family{name("Remaining"), name("Limit"), name("Reset"), name("Reset-After"), kind}
}

// families is read and never written.
var families = [...]family{
	spelled("Ratelimit-%s", Statement{}),
	spelled("X-Ratelimit-%s", Statement{}),
	spelled("X-Rate-Limit-%s", Statement{}),
	spelled("X-Ratelimit-%s-Requests", Statement{Steady: true}),
	spelled("X-Ratelimit-%s-Tokens", Statement{Steady: true, Units: true}),
	spelled("Anthropic-Ratelimit-Requests-%s", Statement{Steady: true}),
	spelled("Anthropic-Ratelimit-Tokens-%s", Statement{Steady: true, Units: true}),
	spelled("Anthropic-Ratelimit-Input-Tokens-%s", Statement{Steady: true, Units: true}),
	spelled("Anthropic-Ratelimit-Output-Tokens-%s", Statement{Steady: true, Units: true}),
}

// Read returns the statements in h that make sense. A response from a cache has none.
func Read(h http.Header) []Statement {
	if age, _ := header.Amount(header.Get(h, "Age"), time.Second); age > 0 {
		return nil
	}
	all := readField(h)
	for i := range families {
		f := &families[i]
		if remaining := header.Get(h, f.remaining); remaining != "" {
			reset := cmp.Or(header.Get(h, f.resetAfter), header.Get(h, f.reset))
			all = add(all, f.kind, h, remaining, header.Get(h, f.limit), reset)
		}
	}
	return all
}

// Scope returns the name that the server gives to the group of routes which a
// response's statements are about, or "" if it gives none.
func Scope(h http.Header) string {
	return cmp.Or(header.Get(h, "X-Ratelimit-Resource"), header.Get(h, "X-Ratelimit-Bucket"))
}

// add completes s from the text of its parts and appends it, unless that is nonsense.
func add(all []Statement, s Statement, h http.Header, remaining, limit, reset string) []Statement {
	var ok bool
	if s.Remaining, ok = number(remaining); !ok || len(all) == MaxStatements || len(s.Name) > maxName {
		return all
	}
	if s.Reset, ok = timeUntil(reset, h); reset != "" && !ok {
		return all
	}
	if slices.ContainsFunc(all, func(other Statement) bool { return other.Name == s.Name }) {
		return all
	}
	s.Limit, _ = number(limit)
	s.Steady = s.Steady && s.Reset > 0 && s.Limit > s.Remaining
	s.Reset = cmp.Or(s.Reset, time.Second) // "0" is some part of a second, and with no time we can only ask again
	return append(all, s)
}

// number reads a count. Of a list such as "100, 100;w=60", it reads the first.
func number(text string) (float64, bool) {
	if end := strings.IndexAny(text, ",;"); end >= 0 {
		text = strings.TrimSpace(text[:end])
	}
	n, ok := header.Number(text)
	if !ok || n > maxNumber {
		return 0, false
	}
	return n, true
}

// timeUntil reads a time as seconds from now, a Unix time in seconds or
// milliseconds, a duration such as "6m0s", or a date. Numbers are told apart by size.
func timeUntil(text string, h http.Header) (wait time.Duration, ok bool) {
	const unixSeconds, unixMillis = 1e8, 1e11 // both in 1973
	switch n, isNumber := number(text); {
	case text == "":
	case isNumber && n < unixSeconds:
		wait, ok = time.Duration(n*float64(time.Second)), true
	case isNumber:
		if n < unixMillis {
			n *= 1000
		}
		wait, ok = header.Until(time.UnixMilli(int64(n)), h), true
	default:
		if d, err := time.ParseDuration(strings.ToLower(text)); err == nil {
			wait, ok = d, d >= 0
		} else if date, isDate := header.Date(text); isDate {
			wait, ok = header.Until(date, h), true
		}
	}
	if !ok || wait > Longest {
		return 0, false
	}
	return wait, true
}
