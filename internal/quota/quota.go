// Package quota reads what a server says of its rate limits, in the IETF
// RateLimit fields and in the X-RateLimit family.
package quota

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/header"
)

const (
	// MaxStatements is the most that is read from one response.
	MaxStatements = 8
	// Longest is the longest believable wait, that of a yearly quota. A longer one is nonsense.
	Longest = 366 * 24 * time.Hour

	maxName   = 64
	maxNumber = 1e15
)

// Statement is what one response says of one limit.
type Statement struct {
	// Name tells the limit from the server's others.
	Name string
	// Remaining is what is left of Limit, which is 0 if it is not stated.
	Remaining, Limit float64
	// Reset is the time until there is more. It is at most Longest, and 0 if it is not stated or has passed.
	Reset time.Duration
	// Window is the span that Limit is for, or 0 if it is not stated.
	Window time.Duration
	// Steady says that the limit refills all the time, and is full at Reset.
	Steady bool
	// Units says that it counts something other than requests, such as tokens.
	Units bool
	// Exact says that the limit is one of limiter.Handler: a token bucket if Steady, and otherwise a
	// sliding window. Reset and Window are then not rounded.
	Exact bool
	// Freed is how much comes back at Reset, or 0 if it is not stated.
	Freed float64
}

// Read returns the statements in h that make sense, those with the least left first.
// Of statements with one name, as for two partitions of a limit, it keeps that first one.
func Read(h http.Header) (kept []Statement) {
	all := readShopify(readFamilies(readField(h), h), h)
	slices.SortFunc(all, func(a, b Statement) int {
		return cmp.Or(cmp.Compare(a.Remaining, b.Remaining), cmp.Compare(b.Reset, a.Reset), cmp.Compare(a.Name, b.Name))
	})
	for _, s := range all {
		if len(kept) < MaxStatements && !slices.ContainsFunc(kept, func(k Statement) bool { return k.Name == s.Name }) {
			kept = append(kept, s)
		}
	}
	return kept
}

// Refusal reports whether a rate limit kept the request out. A 429 says so, and so does
// a 403 with Retry-After or with an X-RateLimit-Remaining of 0, which is how GitHub throttles.
// Other quota headers go on every answer, so they do not say why a 403 was sent.
//
// wait is the Retry-After or else the latest reset of a spent limit, or 0 if neither is stated.
func Refusal(resp *http.Response) (wait time.Duration, refused bool) {
	if resp.StatusCode != http.StatusTooManyRequests && resp.StatusCode != http.StatusForbidden {
		return 0, false
	}
	if wait, ok := header.RetryAfter(resp.Header); ok {
		return wait, true
	}
	if resp.StatusCode == http.StatusForbidden {
		if left, stated := number(header.Get(resp.Header, "X-Ratelimit-Remaining")); !stated || left >= 1 {
			return 0, false
		}
	}
	for _, s := range Read(resp.Header) {
		if s.Remaining < 1 {
			wait = max(wait, s.Reset)
		}
	}
	return wait, true
}

// Scope returns the name that the server gives to the group of routes which a
// response's statements are about, or "" if it gives none. perResource says that the
// group has a quota for each top-level resource, as Discord has for each channel.
func Scope(h http.Header) (name string, perResource bool) {
	if name = header.Get(h, "X-Ratelimit-Resource"); name != "" {
		return name, false
	}
	return header.Get(h, "X-Ratelimit-Bucket"), true
}

// Global reports whether a refusal is about all scopes.
func Global(h http.Header) bool {
	return strings.EqualFold(header.Get(h, "X-Ratelimit-Global"), "true") || strings.EqualFold(header.Get(h, "X-Ratelimit-Scope"), "global")
}

// readFamilies reads each statement that is spread over headers whose names differ
// in one word, such as X-RateLimit-Remaining-Tokens and X-RateLimit-Reset-Tokens.
func readFamilies(all []Statement, h http.Header) []Statement {
	for key := range h {
		name := http.CanonicalHeaderKey(key)
		before, after, found := strings.Cut(name, "Remaining")
		if !found || len(all) >= 2*maxMembers || !strings.Contains(strings.ToLower(strings.ReplaceAll(name, "-", "")), "ratelimit") {
			continue
		}
		part := func(word string) string { return header.Get(h, before+word+after) }
		// Only the vendors of language models name what they count, and their limits refill steadily.
		tokens := strings.Contains(name, "-Tokens")
		s := Statement{Name: name, Units: tokens, Steady: tokens || strings.Contains(name, "-Requests")}
		all = add(all, s, h, part("Remaining"), part("Limit"), cmp.Or(part("Reset-After"), part("Reset")))
	}
	return all
}

// readShopify reads "32/40": 32 are used of a bucket of 40.
func readShopify(all []Statement, h http.Header) []Statement {
	const drain = 20 * time.Second // of a full bucket, as Shopify documents for its standard and Plus plans
	first, second, _ := strings.Cut(header.Get(h, "X-Shopify-Shop-Api-Call-Limit"), "/")
	used, ok := number(strings.TrimSpace(first))
	size, _ := number(strings.TrimSpace(second))
	if !ok || size < 1 {
		return all
	}
	left := max(size-used, 0)
	return append(all, Statement{Name: "Shopify", Remaining: left, Limit: size, Reset: time.Duration(float64(drain) * (size - left) / size), Steady: left < size})
}

// add completes s from the text of its parts and appends it, unless what remains is nonsense.
func add(all []Statement, s Statement, h http.Header, remaining, limit, reset string) []Statement {
	var ok bool
	if s.Remaining, ok = number(remaining); !ok || len(s.Name) > maxName {
		return all
	}
	s.Limit, _ = number(limit)
	s.Reset = timeUntil(reset, h)
	s.Steady = s.Steady && s.Reset > 0 && s.Limit > s.Remaining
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
// It returns 0 for nonsense.
func timeUntil(text string, h http.Header) (wait time.Duration) {
	const unixSeconds, unixMillis = 1e8, 1e11 // both in 1973
	n, isNumber := number(text)
	switch date, isDate := header.Date(text); {
	case isDate:
		wait = header.Until(date, h)
	case !isNumber:
		wait, _ = header.Span(text, time.Second)
	case n < unixSeconds:
		wait = time.Duration(n * float64(time.Second))
	case n < unixMillis:
		wait = header.Until(time.UnixMilli(int64(n*1000)), h)
	default:
		wait = header.Until(time.UnixMilli(int64(n)), h)
	}
	if wait > Longest {
		return 0
	}
	return wait
}
