package fallback

import (
	"math"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/header"
)

// unlimited stands for a directive that is absent. Two of it can be added.
const unlimited = time.Duration(math.MaxInt64 / 2)

// directives is what Cache-Control says, in a request or a response. A repeated
// directive counts at its strictest, and a limit that makes no sense as 0.
type directives struct {
	noStore         bool
	forbids         bool // no-store or no-cache
	mustRevalidate  bool // never to be served once it is stale
	public, private bool

	maxAge, sharedMaxAge, staleIfError, maxStale time.Duration // unlimited if absent
	minFresh                                     time.Duration // -unlimited if absent
}

func parseCacheControl(values []string) directives {
	d := directives{maxAge: unlimited, sharedMaxAge: unlimited, staleIfError: unlimited, maxStale: unlimited, minFresh: -unlimited}
	for _, value := range values {
		d.read(value)
	}
	return d
}

// read takes a semicolon for a comma, which is a common slip. A comma inside
// quotes splits too, so a broken quote can never hide a prohibition.
func (d *directives) read(value string) {
	for directive := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' || r == ';' }) {
		d.add(directive)
	}
}

func (d *directives) add(directive string) {
	name, value, hasValue := strings.Cut(directive, "=")
	seconds, _ := header.Amount(strings.Trim(value, "\" \t"), time.Second)
	for word := range strings.FieldsSeq(name) {
		switch {
		case header.Is(word, "no-store"):
			d.noStore, d.forbids = true, true
		case header.Is(word, "no-cache"):
			d.forbids = true
		case header.Is(word, "must-revalidate"), header.Is(word, "proxy-revalidate"):
			d.mustRevalidate = true
		case header.Is(word, "public"):
			d.public = true
		case header.Is(word, "private"):
			d.private = true
		case header.Is(word, "max-age"):
			d.maxAge = min(d.maxAge, seconds)
		case header.Is(word, "s-maxage"): // which implies proxy-revalidate (RFC 9111, 5.2.2.10)
			d.sharedMaxAge, d.mustRevalidate = min(d.sharedMaxAge, seconds), true
		case header.Is(word, "stale-if-error"):
			d.staleIfError = min(d.staleIfError, seconds)
		case header.Is(word, "max-stale") && hasValue:
			d.maxStale = min(d.maxStale, seconds)
		case header.Is(word, "min-fresh"):
			d.minFresh = max(d.minFresh, seconds)
		}
	}
}
