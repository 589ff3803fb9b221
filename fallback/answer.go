package fallback

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/identity"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// maxPastLifetime is the longest that an answer is served past its freshness
// lifetime on the server's word alone.
const maxPastLifetime = 5 * time.Minute

// terms is what the header of a 200 says about reusing it. One client may serve
// many users, so it is read as RFC 9111 has it for a shared cache.
type terms struct {
	header.CacheControl
	lifetime time.Duration // of its freshness; 0 unless stated
}

// readTerms reads h, whose Cache-Control is control.
func readTerms(h http.Header, control []string) terms {
	t := terms{CacheControl: header.ParseCacheControl(control)}
	if t.SharedMaxAge != header.Unlimited && !t.Private {
		t.lifetime = t.SharedMaxAge
	} else if t.MaxAge != header.Unlimited {
		t.lifetime = t.MaxAge
	} else if expires, ok := header.Date(header.First(h, "Expires")); ok {
		t.lifetime = header.Until(expires, h)
	}
	// A private answer is not meant for the shared caches that s-maxage addresses, so there that can only shorten it.
	t.lifetime = min(t.lifetime, t.SharedMaxAge)
	return t
}

// offersReuse reports whether the server has said that an answer with header h may be reused.
func offersReuse(h http.Header) bool {
	control := h["Cache-Control"]
	return (control != nil || h["Expires"] != nil) && readTerms(h, control).offeredAge() > 0
}

// allowedAge returns the age from which the server forbids serving the answer.
func (t terms) allowedAge() time.Duration {
	if t.MustRevalidate {
		return t.lifetime
	}
	return t.lifetime + t.StaleIfError
}

// offeredAge returns the age up to which the answer is served under AsServerAllows.
// With max-age=60 that is 120 s, and with stale-if-error=30 beside it 90 s.
func (t terms) offeredAge() time.Duration {
	past := t.StaleIfError
	if past == header.Unlimited {
		past = t.lifetime
	}
	return min(t.lifetime+min(past, maxPastLifetime), t.allowedAge())
}

// answer is a 200 to a GET. It does not change once it is stored.
type answer struct {
	terms
	header       header.Lines
	vary         []string
	body         []byte
	uncompressed bool
	// Of its request, varied covers the headers that vary names, and conditions those that made it conditional.
	varied, conditions identity.Digest
	// Received is when its headers came, and took is how long after the request.
	received, expires mono.Time
	took              time.Duration
}

// newAnswer returns r, the answer to the request id, as it is to be stored. It has no body yet.
// It shares the header of old, which may be nil, if that has not changed.
func newAnswer(r *stack.Result, id *identity.Identity, old *answer, maxStale time.Duration) *answer {
	h := r.Resp.Header
	a := &answer{uncompressed: r.Resp.Uncompressed, received: r.Ended, took: r.Took}
	if old != nil && old.header.Match(h) {
		a.header = old.header
	} else {
		a.header = header.AppendLines(nil, h)
	}
	a.terms, a.vary = readTerms(h, a.header.Values("Cache-Control")), a.header.Values("Vary")
	a.varied, a.conditions = id.Varied(a.vary), id.Conditions()
	a.expires = a.expiry(maxStale)
	return a
}

// generated returns when the age of a counts from. RFC 9111 (4.2.3) takes the greatest age that any header shows.
func (a *answer) generated() mono.Time {
	age := a.took
	for member := range header.List(a.header.Values("Age")) {
		stated, _ := header.Amount(strings.Trim(member, `"`), time.Second)
		age = max(age, stated+a.took)
	}
	if date, ok := header.Date(a.header.Get("Date")); ok {
		byDate := min(time.Since(date), header.Unlimited/2) + mono.Until(a.received)
		age = max(age, byDate.Truncate(time.Second)) // Date has no fractions
	}
	return a.received.Add(-age)
}

// expiry returns when a can no longer be served under maxStale.
func (a *answer) expiry(maxStale time.Duration) mono.Time {
	switch {
	case maxStale == AsServerAllows:
		return a.generated().Add(a.offeredAge())
	case a.allowedAge() >= header.Unlimited: // which saves parsing its Date
		return a.received.Add(maxStale)
	}
	return min(a.received.Add(maxStale), a.generated().Add(a.allowedAge()))
}

// covers reports whether a may be served now for the request id, which has failed.
// It goes by maxStale, since a reload may have changed that after a was stored.
func (a *answer) covers(id *identity.Identity, failed *stack.Result, maxStale time.Duration) bool {
	now, asked := mono.Now(), header.ParseCacheControl(id.Values("Cache-Control"))
	age := now.Sub(a.generated())
	staleFor := age - a.lifetime // negative while it is fresh
	hasLeave := maxStale != AsServerAllows || a.StaleIfError != header.Unlimited
	hostFails := stack.Blames(failed.Class) || failed.HostDown
	switch conditions := id.Conditions(); {
	case now >= a.expiry(maxStale):
	case staleFor >= 0 && !hasLeave && !hostFails: // RFC 9111, 4.2.4
	case asked.ForbidsReuse, header.Has(id.Values("Pragma"), "no-cache"):
	case age >= asked.MaxAge, staleFor >= min(asked.StaleIfError, asked.MaxStale), -staleFor < asked.MinFresh:
	case id.Varied(a.vary) != a.varied:
	case conditions != identity.Digest{} && conditions != a.conditions: // its sender may hold a newer version than ours
	default:
		return true
	}
	return false
}

// response returns a marked copy of a, to stand in for a failure.
func (a *answer) response(failed *stack.Result) http.Response {
	forwarding := "fwd=stale; fwd-status=" + strconv.Itoa(failed.Status())
	if failed.Sends == 0 {
		forwarding = "hit"
	} else if failed.Resp == nil {
		forwarding = "fwd=stale; detail=no-response"
	}
	h, age := http.Header{}, mono.Now().Sub(a.generated())
	hopByHop := a.header.Values("Connection")
	for _, line := range a.header {
		if name := http.CanonicalHeaderKey(line.Name); !isMomentary(name) && !header.Has(hopByHop, name) {
			h.Add(name, line.Value)
		}
	}
	h.Set("Age", strconv.FormatInt(int64(age/time.Second), 10))
	h.Add("Cache-Status", fmt.Sprintf("%s%s; ttl=%d", staleMark, forwarding, (a.lifetime-age)/time.Second))
	content := io.NopCloser(bytes.NewReader(a.body))
	return http.Response{Header: h, Body: content, ContentLength: int64(len(a.body)), Uncompressed: a.uncompressed}
}

// isMomentary reports whether a header was true only of the original exchange.
func isMomentary(name string) bool {
	switch name {
	case "Set-Cookie", "Set-Cookie2", "Retry-After", "Retry-After-Ms", "Connection", "Keep-Alive", "Te", "Trailer",
		"Transfer-Encoding", "Upgrade", "Proxy-Connection", "Proxy-Authenticate", "Proxy-Authentication-Info":
		return true
	}
	return strings.Contains(name, "Ratelimit") || strings.Contains(name, "Rate-Limit") || strings.HasSuffix(name, "-Call-Limit")
}

// confirmedBy reports whether resp, which is no whole answer to the request id, leaves a standing.
// A 304, a 206 or a 200 to a HEAD does, unless it is about another version or forbids reuse.
func (a *answer) confirmedBy(resp *http.Response, id *identity.Identity) bool {
	switch resp.StatusCode {
	case http.StatusNotModified:
		// The 304 is about the caller's own copy, which may be newer than ours.
		theirs := slices.Collect(header.List(id.Values("If-None-Match")))
		isOurs := func(tag string) bool { return sameValidator(tag, a.header.Get("Etag")) }
		if len(theirs) > 0 && !slices.ContainsFunc(theirs, isOurs) {
			return false
		}
	case http.StatusOK, http.StatusPartialContent:
	default:
		return false
	}
	h := header.AppendLines(nil, resp.Header)
	return !header.ParseCacheControl(h.Values("Cache-Control")).ForbidsReuse && !a.contradicts(h)
}

// contradicts reports whether the validators in h are those of another version.
func (a *answer) contradicts(h header.Lines) bool {
	for _, name := range [...]string{"Etag", "Last-Modified"} {
		if ours, theirs := a.header.Get(name), h.Get(name); ours != "" && theirs != "" {
			return !sameValidator(ours, theirs)
		}
	}
	return false
}

func sameValidator(a, b string) bool {
	return strings.TrimPrefix(a, "W/") == strings.TrimPrefix(b, "W/")
}
