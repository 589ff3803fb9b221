package fallback

import (
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/cache"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

const unlimited = time.Duration(math.MaxInt64 / 2)

// directives is what Cache-Control says about stale answers. A repeated
// directive counts at its strictest, and a value that makes no sense as 0.
type directives struct {
	noStore              bool
	noStale              bool
	maxAge, staleIfError time.Duration // unlimited if absent
}

func parseCacheControl(values []string) directives {
	d := directives{maxAge: unlimited, staleIfError: unlimited}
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
	name, value, _ := strings.Cut(directive, "=")
	seconds, _ := header.Amount(strings.Trim(value, "\" \t"), time.Second)
	for word := range strings.FieldsSeq(strings.ToLower(name)) {
		switch word {
		case "no-store":
			d.noStore = true
		case "no-cache", "must-revalidate":
			d.noStale = true
		case "max-age":
			d.maxAge = min(d.maxAge, seconds)
		case "stale-if-error":
			d.staleIfError = min(d.staleIfError, seconds)
		}
	}
}

// terms is what the header of a 200 says about keeping it.
type terms struct {
	directives
	age  time.Duration
	vary []string
}

func readTerms(fields []cache.Field) terms {
	t := terms{directives: parseCacheControl(nil)}
	for _, f := range fields {
		switch {
		case header.Is(f.Name, "Cache-Control"):
			t.read(f.Value)
		case header.Is(f.Name, "Age"):
			t.age, _ = header.Amount(strings.TrimSpace(f.Value), time.Second)
		case header.Is(f.Name, "Vary"):
			t.vary = append(t.vary, f.Value)
		}
	}
	return t
}

// freshness returns the freshness lifetime, which is 0 unless stated.
func (t *terms) freshness() time.Duration {
	if t.maxAge == unlimited {
		return 0
	}
	return t.maxAge
}

// whyNotStorable says what rules out keeping a 200, by its headers alone.
func whyNotStorable(c *stack.Call, id *identity, resp *http.Response, t *terms) transport.Reason {
	switch {
	case t.noStore, t.noStale, parseCacheControl(id.values("Cache-Control")).noStore, listHas(t.vary, "*"):
		return transport.ReasonForbidden
	case resp.ContentLength > cache.MaxEntryBytes:
		return transport.ReasonTooLarge
	case len(resp.Trailer) > 0, c.Attempt.Body == body.Stream:
		return transport.ReasonStream
	}
	return ""
}

// accepts reports whether the request id will take an answer of that age and freshness lifetime.
func accepts(id *identity, age, fresh time.Duration) bool {
	d := parseCacheControl(id.values("Cache-Control"))
	return !d.noStore && !d.noStale && age < d.maxAge && age-fresh < d.staleIfError && !listHas(id.values("Pragma"), "no-cache")
}

func listHas(values []string, want string) bool {
	for member := range header.List(values) {
		if strings.EqualFold(member, want) {
			return true
		}
	}
	return false
}

// isHealthCheck reports whether path asks if the host is up. A checker must see the outage.
func isHealthCheck(path string) bool {
	path = strings.TrimRight(path, "/")
	for _, last := range [...]bool{true, false} { // the last segment, and the one before it
		slash := strings.LastIndexByte(path, '/')
		segment, _, _ := strings.Cut(strings.Trim(path[slash+1:], "_"), ".")
		switch strings.ToLower(segment) {
		case "health", "healthz", "healthcheck", "health-check", "health_check", "readyz", "livez":
			return true
		case "healthy", "ready", "readiness", "live", "liveness", "alive", "startup", "ping", "heartbeat", "up":
			if last {
				return true
			}
		}
		path = path[:max(slash, 0)]
	}
	return false
}
