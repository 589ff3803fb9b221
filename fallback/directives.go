package fallback

import (
	"math"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/header"
)

// unlimited stands for a directive that is absent. Two of it can be added.
const unlimited = time.Duration(math.MaxInt64 / 2)

// directives is what Cache-Control says, in a request or a response. A repeated
// directive counts at its strictest, and a limit that makes no sense as 0.
type directives struct {
	noStore        bool
	forbids        bool // no-store or no-cache
	private        bool
	mustRevalidate bool // never to be served once it is stale

	maxAge, sharedMaxAge, staleIfError, maxStale time.Duration // unlimited if absent
	minFresh                                     time.Duration // -unlimited if absent
}

func parseCacheControl(values []string) directives {
	d := directives{maxAge: unlimited, sharedMaxAge: unlimited, staleIfError: unlimited, maxStale: unlimited, minFresh: -unlimited}
	for _, value := range values {
		header.EachDirective(value, d.add)
	}
	return d
}

func (d *directives) add(name, value string) {
	seconds, _ := header.Amount(value, time.Second)
	switch {
	case header.Is(name, "no-store"):
		d.noStore, d.forbids = true, true
	case header.Is(name, "no-cache"):
		d.forbids = true
	case header.Is(name, "private"):
		d.private = true
	case header.Is(name, "must-revalidate"), header.Is(name, "proxy-revalidate"):
		d.mustRevalidate = true
	case header.Is(name, "max-age"):
		d.maxAge = min(d.maxAge, seconds)
	case header.Is(name, "s-maxage"): // which implies proxy-revalidate (RFC 9111, 5.2.2.10)
		d.sharedMaxAge, d.mustRevalidate = min(d.sharedMaxAge, seconds), true
	case header.Is(name, "stale-if-error"):
		d.staleIfError = min(d.staleIfError, seconds)
	case header.Is(name, "max-stale") && value != "":
		d.maxStale = min(d.maxStale, seconds)
	case header.Is(name, "min-fresh"):
		d.minFresh = max(d.minFresh, seconds)
	}
}
