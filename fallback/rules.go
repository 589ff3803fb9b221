package fallback

import (
	"net/http"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/fallback/internal/cache"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/identity"
)

// accepts reports whether the request id will take an answer of that age and freshness lifetime.
func accepts(id *identity.Identity, age, lifetime time.Duration) bool {
	d := parseCacheControl(id.Values("Cache-Control"))
	if d.forbids || header.Has(id.Values("Pragma"), "no-cache") {
		return false
	}
	staleFor := age - lifetime // negative while it is fresh
	return age < d.maxAge && staleFor < min(d.staleIfError, d.maxStale) && -staleFor >= d.minFresh
}

// confirms reports whether resp, which is no whole answer, leaves the stored
// answer with that header standing. A 304, a 206 or a 200 to a HEAD does, unless it
// is about another version or forbids reuse.
func confirms(resp *http.Response, id *identity.Identity, stored []cache.Field) bool {
	switch resp.StatusCode {
	case http.StatusNotModified:
		// The 304 is about the caller's own copy, which may be newer than ours.
		if asked := id.Values("If-None-Match"); len(asked) > 0 && !hasTag(asked, valueOf(stored, "Etag")) {
			return false
		}
	case http.StatusOK, http.StatusPartialContent:
	default:
		return false
	}
	fields := flatten(resp.Header)
	return !readTerms(fields).forbids && !otherVersion(fields, stored)
}

func hasTag(tags []string, want string) bool {
	for tag := range header.List(tags) {
		if strings.TrimPrefix(tag, "W/") == strings.TrimPrefix(want, "W/") {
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
