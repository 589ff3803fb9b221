package fallback

import (
	"net/http"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/fallback/internal/cache"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/mono"
)

// maxPastLifetime is the longest that an answer is served past its freshness
// lifetime on the server's word alone.
const maxPastLifetime = 5 * time.Minute

// terms is what the header of a 200 says about reusing it. One client may serve
// many users, so it is read as RFC 9111 has it for a shared cache.
type terms struct {
	directives
	date, expires string // parsed only when needed
	age           time.Duration
	vary          []string
}

func readTerms(fields []cache.Field) terms {
	t := terms{directives: parseCacheControl(nil)}
	for _, f := range fields {
		switch {
		case header.Is(f.Name, "Cache-Control"):
			header.EachDirective(f.Value, t.add)
		case header.Is(f.Name, "Age"):
			for member := range strings.SplitSeq(f.Value, ",") {
				age, _ := header.Amount(strings.Trim(member, "\" \t"), time.Second)
				t.age = max(t.age, age)
			}
		case header.Is(f.Name, "Date") && t.date == "":
			t.date = f.Value
		case header.Is(f.Name, "Expires") && t.expires == "":
			t.expires = f.Value
		case header.Is(f.Name, "Vary"):
			t.vary = append(t.vary, f.Value)
		}
	}
	return t
}

// offersReuse reports whether the server has said that an answer with header h may
// be reused. It is asked of every 200 by default, so it copies nothing.
func offersReuse(h http.Header) bool {
	control, expires := h["Cache-Control"], h["Expires"]
	if len(control) == 0 && len(expires) == 0 {
		return false
	}
	t := terms{directives: parseCacheControl(control)}
	if len(expires) > 0 {
		t.date, t.expires = h.Get("Date"), expires[0]
	}
	return t.offeredAge(t.lifetime(mono.Now())) > 0
}

// lifetime returns the freshness lifetime, which is 0 unless stated. A private answer
// is not meant for the shared caches that s-maxage addresses, so there that can only shorten it.
func (t *terms) lifetime(received mono.Time) time.Duration {
	if t.sharedMaxAge != unlimited && !t.private {
		return t.sharedMaxAge
	}
	return min(t.privateLifetime(received), t.sharedMaxAge)
}

func (t *terms) privateLifetime(received mono.Time) time.Duration {
	if t.maxAge != unlimited {
		return t.maxAge
	}
	expires, ok := header.Date(t.expires)
	if !ok {
		return 0
	}
	return min(max(expires.Sub(t.generated(received)), 0), unlimited/2)
}

// generated returns the answer's Date, or without one when it was received.
func (t *terms) generated(received mono.Time) time.Time {
	if date, ok := header.Date(t.date); ok {
		return date
	}
	return wallTime(received)
}

func wallTime(t mono.Time) time.Time { return time.Now().Add(mono.Until(t)) }

// ageOnReceipt returns how old e was when it came (RFC 9111, 4.2.3).
func (t *terms) ageOnReceipt(e *cache.Entry) time.Duration {
	byDate := wallTime(e.Received).Sub(t.generated(e.Received)).Truncate(time.Second) // Date has no fractions
	return max(min(byDate, unlimited/2), t.age+e.Took)
}

// allowedAge returns the age from which the server forbids serving the answer.
func (t *terms) allowedAge(lifetime time.Duration) time.Duration {
	if t.mustRevalidate {
		return lifetime
	}
	return lifetime + t.staleIfError
}

// offeredAge returns the age up to which the answer is served under AsServerAllows.
// With max-age=60 that is 120 s, and with stale-if-error=30 beside it 90 s.
func (t *terms) offeredAge(lifetime time.Duration) time.Duration {
	past := t.staleIfError
	if past == unlimited {
		past = lifetime
	}
	return min(lifetime+min(past, maxPastLifetime), t.allowedAge(lifetime))
}

// expiry returns when e can no longer be served under maxStale.
func (t *terms) expiry(e *cache.Entry, maxStale time.Duration) mono.Time {
	switch {
	case maxStale == AsServerAllows:
		return e.Received.Add(t.offeredAge(t.lifetime(e.Received)) - t.ageOnReceipt(e))
	case t.mustRevalidate, t.staleIfError != unlimited:
		return e.Received.Add(min(maxStale, t.allowedAge(t.lifetime(e.Received))-t.ageOnReceipt(e)))
	}
	return e.Received.Add(maxStale)
}
