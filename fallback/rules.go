package fallback

import (
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/cache"
	"github.com/resilienthttp/resilienthttp/internal/header"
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
	for member := range header.List(values) {
		for directive := range strings.SplitSeq(member, ";") { // a common slip for a comma
			d.add(directive)
		}
	}
	return d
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

func cacheControl(h http.Header) directives {
	return parseCacheControl(header.Values(h, "Cache-Control"))
}

// whyNotStorable says what rules out keeping a 200, by its headers alone.
func whyNotStorable(req *http.Request, resp *http.Response, d directives) transport.Reason {
	switch {
	case d.noStore, d.noStale, cacheControl(req.Header).noStore, listHas(resp.Header, "Vary", "*"):
		return transport.ReasonForbidden
	case resp.ContentLength > cache.MaxEntryBytes:
		return transport.ReasonTooLarge
	case len(resp.Trailer) > 0, header.IsStream(resp.Header):
		return transport.ReasonStream
	case isHealthCheck(req.URL.Path):
		return transport.ReasonHealthCheck
	}
	return ""
}

// accepts reports whether req will take an answer of that age and freshness lifetime.
func accepts(req *http.Request, age, fresh time.Duration) bool {
	d := cacheControl(req.Header)
	return !d.noStore && !d.noStale && age < d.maxAge && age-fresh < d.staleIfError &&
		!listHas(req.Header, "Pragma", "no-cache")
}

func listHas(h http.Header, name, want string) bool {
	for member := range header.List(header.Values(h, name)) {
		if strings.EqualFold(member, want) {
			return true
		}
	}
	return false
}

// isHealthCheck reports whether path asks if the host is up. A checker must see the outage.
func isHealthCheck(path string) bool {
	last := true
	for path = strings.TrimRight(path, "/"); path != ""; last = false {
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
