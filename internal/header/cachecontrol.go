package header

import (
	"math"
	"strings"
	"time"
)

// Unlimited stands for a limit that Cache-Control does not state. Two of it can be added.
const Unlimited = time.Duration(math.MaxInt64 / 2)

// CacheControl is what the field of that name says, in a request or a response. A
// repeated directive counts at its strictest, and a limit that makes no sense as 0.
type CacheControl struct {
	NoStore         bool
	ForbidsReuse    bool // no-store or no-cache
	Public, Private bool
	MustRevalidate  bool // never to be served once it is stale

	MaxAge, SharedMaxAge, StaleIfError, MaxStale time.Duration // Unlimited if absent
	MinFresh                                     time.Duration // -Unlimited if absent
}

// ParseCacheControl takes a semicolon for a comma, which is a common slip. A comma
// inside quotes splits too, so a broken quote can never hide a prohibition.
func ParseCacheControl(lines []string) CacheControl {
	c := CacheControl{MaxAge: Unlimited, SharedMaxAge: Unlimited, StaleIfError: Unlimited, MaxStale: Unlimited, MinFresh: -Unlimited}
	for _, line := range lines {
		for names, value := range Pairs(line, ",") {
			for name := range strings.FieldsSeq(names) {
				c.add(name, strings.Trim(strings.TrimSpace(value), `"`))
			}
		}
	}
	return c
}

func (c *CacheControl) add(name, value string) {
	seconds, _ := Amount(value, time.Second)
	switch {
	case Is(name, "no-store"):
		c.NoStore, c.ForbidsReuse = true, true
	case Is(name, "no-cache"):
		c.ForbidsReuse = true
	case Is(name, "public"):
		c.Public = true
	case Is(name, "private"):
		c.Private = true
	case Is(name, "must-revalidate"), Is(name, "proxy-revalidate"):
		c.MustRevalidate = true
	case Is(name, "max-age"):
		c.MaxAge = min(c.MaxAge, seconds)
	case Is(name, "s-maxage"): // which implies proxy-revalidate (RFC 9111, 5.2.2.10)
		c.SharedMaxAge, c.MustRevalidate = min(c.SharedMaxAge, seconds), true
	case Is(name, "stale-if-error"):
		c.StaleIfError = min(c.StaleIfError, seconds)
	case Is(name, "max-stale") && value != "":
		c.MaxStale = min(c.MaxStale, seconds)
	case Is(name, "min-fresh"):
		c.MinFresh = max(c.MinFresh, seconds)
	}
}
