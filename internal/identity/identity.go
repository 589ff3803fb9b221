// Package identity decides whose request a request is. Two requests with one key
// are from the same caller and for the same thing, so an answer to the first may go
// to the second if the [Rule] shares it, and they also agree in Varied and Conditions.
package identity

import (
	"crypto/sha256"
	"encoding/binary"
	"net/http"
	"slices"
	"strings"

	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
)

// Digest stands for text that must be compared but not kept, such as credentials.
type Digest = [sha256.Size]byte

// A request with up to usualFields header lines and usualText bytes is put together on the stack.
const (
	usualFields = 32
	usualText   = 1024
)

// Identity is what a request said. A later change to the request's URL or header
// does not alter it.
type Identity struct {
	keyed   string  // everything that may say who is asking, and for what
	unkeyed []field // the other header lines, sorted by name
}

// field is one line of a header. Its name is in canonical form.
type field struct{ name, value string }

// Of returns the identity of req.
func Of(req *http.Request) *Identity {
	keyed, unkeyed := split(req, make([]byte, 0, usualText), make([]field, 0, usualFields))
	return &Identity{string(keyed), append([]field(nil), unkeyed...)}
}

// describes reports whether req has the same key as id.
func (id *Identity) describes(req *http.Request) bool {
	keyed, _ := split(req, make([]byte, 0, usualText), make([]field, 0, usualFields))
	return string(keyed) == id.keyed
}

// split returns the two parts of the identity of req, in the room that text and fields have.
func split(req *http.Request, text []byte, fields []field) (keyed []byte, unkeyed []field) {
	for name, values := range req.Header {
		for _, value := range values {
			fields = append(fields, field{http.CanonicalHeaderKey(name), value})
		}
	}
	slices.SortStableFunc(fields, func(a, b field) int { return strings.Compare(a.name, b.name) })

	u := req.URL
	addr, _ := hostname.Of(u)
	otherHost := req.Host
	if otherHost == u.Host { // addr stands for that, however it is spelled
		otherHost = ""
	}
	text = binary.BigEndian.AppendUint16(text, addr.Port)
	text = appendParts(text, u.Scheme, addr.Name, otherHost, u.User.String(), u.Opaque, u.Path, u.RawPath, u.RawQuery)
	unkeyed = fields[:0]
	for _, f := range fields {
		if isCondition(f.name) || isHarmless(f.name) {
			unkeyed = append(unkeyed, f)
		} else {
			text = appendParts(text, f.name, f.value)
		}
	}
	return text, unkeyed
}

// appendParts puts its length before each part, so that no crafted value can pass for another request.
func appendParts(text []byte, parts ...string) []byte {
	for _, part := range parts {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	return text
}

// Values returns the values of a header that the key leaves out, such as Cache-Control.
// The name must be in canonical form.
func (id *Identity) Values(name string) (values []string) {
	for _, f := range id.unkeyed {
		if f.name == name {
			values = append(values, f.value)
		}
	}
	return values
}

// Varied returns a digest of the request headers that vary names and the key leaves out.
func (id *Identity) Varied(vary []string) Digest {
	return id.digest(func(name string) bool { return header.Has(vary, name) })
}

// Conditions returns a digest of the headers that make the request conditional or
// partial. It is zero if there are none.
func (id *Identity) Conditions() Digest { return id.digest(isCondition) }

func (id *Identity) digest(chosen func(name string) bool) Digest {
	var text []byte
	for _, f := range id.unkeyed {
		if chosen(f.name) {
			text = appendParts(text, f.name, f.value)
		}
	}
	if text == nil {
		return Digest{}
	}
	return sha256.Sum256(text)
}

// isCondition reports whether a header decides how much of the answer is sent, and not what that is.
func isCondition(name string) bool {
	switch name {
	case "If-None-Match", "If-Modified-Since", "If-Match", "If-Unmodified-Since", "If-Range", "Range":
		return true
	}
	return false
}

// isHarmless reports whether a header differs from call to call, and says nothing of who is
// asking. Any unknown header may say that, and so may Baggage, which can carry a tenant.
func isHarmless(name string) bool {
	switch name {
	case "User-Agent", "Cache-Control", "Pragma",
		"Traceparent", "Tracestate", "B3", "X-B3-Traceid", "X-B3-Spanid", "X-B3-Parentspanid", "X-B3-Sampled",
		"X-B3-Flags", "Uber-Trace-Id", "Sentry-Trace", "X-Amzn-Trace-Id", "X-Cloud-Trace-Context",
		"X-Datadog-Trace-Id", "X-Datadog-Parent-Id", "X-Datadog-Sampling-Priority",
		"Cf-Ray", "X-Amz-Cf-Id", "X-Request-Start", "Request-Id", "X-Request-Id", "X-Correlation-Id", "Correlation-Id",
		"X-Request-Timeout-Ms", "Grpc-Timeout", "Connect-Timeout-Ms", "X-Envoy-Expected-Rq-Timeout-Ms":
		return true
	}
	return false
}
