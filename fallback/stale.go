package fallback

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/fallback/internal/cache"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/identity"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// staleAnswer returns e as an answer to the request id, or nil if it may not be served.
// It goes by maxStale, since a reload may have changed that after e was stored.
func staleAnswer(e *cache.Entry, id *identity.Identity, failed *stack.Result, maxStale time.Duration) *http.Response {
	now, terms := mono.Now(), readTerms(e.Header)
	age, lifetime := terms.ageOnReceipt(e)+now.Sub(e.Received), terms.lifetime(e.Received)
	if now >= terms.expiry(e, maxStale) || !accepts(id, age, lifetime) || e.Vary != id.Varied(terms.vary) {
		return nil
	}
	// With nobody's leave, RFC 9111 (4.2.4) allows a stale answer only for a host that fails or cannot be reached.
	if hasLeave := maxStale != AsServerAllows || terms.staleIfError != unlimited; age >= lifetime && !hasLeave && !hostFails(failed) {
		return nil
	}
	// A conditional request gets only what the host answered to the same conditions.
	// Its sender may hold a newer version than ours.
	if conditions := id.Conditions(); conditions != (identity.Digest{}) && conditions != e.Conditions {
		return nil
	}

	h := make(http.Header, len(e.Header)+2)
	for _, f := range e.Header {
		h.Add(f.Name, f.Value)
	}
	dropMomentary(h)
	h.Set("Age", strconv.FormatInt(int64(age/time.Second), 10))
	h.Add("Cache-Status", fmt.Sprintf("%s%s; ttl=%d", staleMark, forwarding(failed), (lifetime-age)/time.Second))
	return &http.Response{
		Header:        h,
		Body:          io.NopCloser(bytes.NewReader(*e.Body)),
		ContentLength: int64(len(*e.Body)),
		Uncompressed:  e.Uncompressed,
	}
}

// hostFails reports whether the host has failed the call, or the call was refused because the host is down.
func hostFails(r *stack.Result) bool { return stack.Blames(r.Class) || r.HostDown }

// forwarding says whether the host was tried, and what came of it.
func forwarding(failed *stack.Result) string {
	switch {
	case failed.Sends == 0:
		return "hit"
	case failed.Resp == nil:
		return "fwd=stale; detail=no-response"
	}
	return "fwd=stale; fwd-status=" + strconv.Itoa(failed.Status())
}

// dropMomentary removes the headers that were true only of the original exchange.
func dropMomentary(h http.Header) {
	for name := range header.List(h["Connection"]) {
		h.Del(name)
	}
	for name := range h {
		switch name {
		case "Set-Cookie", "Set-Cookie2", "Retry-After", "Retry-After-Ms", "Connection", "Keep-Alive", "Te", "Trailer",
			"Transfer-Encoding", "Upgrade", "Proxy-Connection", "Proxy-Authenticate", "Proxy-Authentication-Info":
			delete(h, name)
		}
		if strings.Contains(name, "Ratelimit") || strings.Contains(name, "Rate-Limit") || strings.HasSuffix(name, "-Call-Limit") {
			delete(h, name)
		}
	}
}
