// Package identity decides whose request a request is. Two requests with one
// Digest are from the same caller and for the same thing, so an answer to the
// first may go to the second if they also agree in Varied and Conditions.
//
// It sees only the request. Whether a transport underneath may act for someone
// whom the request does not name is for stack.Opaque to say.
package identity

import (
	"crypto/sha256"
	"encoding/binary"
	"hash/maphash"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
)

// Most requests are keyed within these, and so without an allocation.
const (
	usualFields   = 8
	usualBytes    = 256
	bytesPerField = 48
)

// seed is read and never written.
var seed = maphash.MakeSeed()

// Digest stands for text that must be compared but not kept.
type Digest = [sha256.Size]byte

// Identity is what a request said. A later change to the request's URL or header map does not alter it.
type Identity struct {
	url  url.URL
	host string
	// A usual header fits in few, which lets an Identity stay on the stack. A longer one is in many.
	few   [usualFields]field
	count int
	many  []field
}

type field struct {
	name   string
	values []string
}

// Take makes id the identity of req.
func (id *Identity) Take(req *http.Request) {
	id.url, id.host, id.count, id.many = *req.URL, req.Host, len(req.Header), nil
	if id.count > usualFields {
		id.many = make([]field, id.count)
	}
	fields, i := id.all(), 0
	for name, values := range req.Header {
		fields[i] = field{http.CanonicalHeaderKey(name), values}
		i++
	}
}

func (id *Identity) all() []field {
	if id.many != nil {
		return id.many
	}
	return id.few[:id.count]
}

// Digest hashes everything that may decide whose answer this is, so that no
// credential has to be kept. The owner is what the user says of that, if anything.
// Each part carries its length, so no crafted value can pass for another request.
func (id *Identity) Digest(owner string) Digest {
	u := &id.url
	var user, host string
	if u.User != nil {
		user = u.User.String()
	}
	if id.host != u.Host {
		host = id.host
	}
	addr, _ := hostname.Of(u)

	var room [usualBytes]byte
	text := binary.BigEndian.AppendUint16(room[:0], addr.Port)
	text = appendParts(text, owner, u.Scheme, addr.Name, host, user, u.Opaque, u.Path, u.RawPath, u.RawQuery)
	if id.count > usualFields {
		text = slices.Grow(text, id.count*bytesPerField)
	}
	var order [8 * usualFields]uint64
	for _, rank := range id.rank(order[:0]) {
		text = id.all()[uint32(rank)].appendTo(text)
	}
	return sha256.Sum256(text)
}

// rank puts the fields that matter in a fixed order. Each rank is a hash of
// the name over the field's index, because numbers sort far faster than names.
// Names with one hash may swap places, which can only cost a stale answer.
func (id *Identity) rank(ranks []uint64) []uint64 {
	for i, f := range id.all() {
		if identifies(f.name) {
			ranks = append(ranks, maphash.String(seed, f.name)<<32|uint64(i))
		}
	}
	slices.Sort(ranks)
	return ranks
}

// Describes reports whether req has the same digest as id.
func (id *Identity) Describes(req *http.Request) bool {
	if req.URL == nil {
		return false
	}
	untouched := *req.URL == id.url && req.Host == id.host && len(req.Header) == id.count &&
		!slices.ContainsFunc(id.all(), func(f field) bool { return !slices.Equal(f.values, req.Header[f.name]) })
	if untouched {
		return true
	}
	var other Identity
	other.Take(req)
	return other.Digest("") == id.Digest("")
}

// Values returns the values of a header, whose name must be in canonical form.
func (id *Identity) Values(name string) []string {
	for _, f := range id.all() {
		if f.name == name {
			return f.values
		}
	}
	return nil
}

// Varied returns a digest of the request headers that vary names and Digest leaves
// out, or nil if there are none.
func (id *Identity) Varied(vary []string) *Digest {
	var text []byte
	for name := range header.List(vary) {
		if name = http.CanonicalHeaderKey(name); !identifies(name) {
			text = field{name, id.Values(name)}.appendTo(text)
		}
	}
	return digestOf(text)
}

// Conditions returns a digest of the headers that make the request conditional or
// partial, or nil if it has none.
func (id *Identity) Conditions() *Digest {
	var conditions []field
	for _, f := range id.all() {
		if isCondition(f.name) {
			conditions = append(conditions, f)
		}
	}
	slices.SortFunc(conditions, func(a, b field) int { return strings.Compare(a.name, b.name) })
	var text []byte
	for _, f := range conditions {
		text = f.appendTo(text)
	}
	return digestOf(text)
}

// IsOneOff reports whether the digest is unlikely ever to come again, because the
// request is signed with a time or a nonce, as in X-Amz-Date.
func (id *Identity) IsOneOff() bool {
	return slices.ContainsFunc(id.all(), func(f field) bool {
		switch f.name[strings.LastIndexByte(f.name, '-')+1:] {
		case "Date", "Timestamp", "Nonce", "Signature":
			return true
		}
		return false
	})
}

// Same reports whether two digests, which may be nil, are equal.
func Same(a, b *Digest) bool { return a == b || a != nil && b != nil && *a == *b }

func digestOf(text []byte) *Digest {
	if text == nil {
		return nil
	}
	return new(sha256.Sum256(text))
}

func (f field) appendTo(text []byte) []byte {
	return appendParts(binary.AppendUvarint(appendParts(text, f.name), uint64(len(f.values))), f.values...)
}

func appendParts(text []byte, parts ...string) []byte {
	for _, part := range parts {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	return text
}

// identifies reports whether a header may say who is asking, as any unknown one may.
func identifies(name string) bool { return !isHarmless(name) && !isCondition(name) }

// isCondition lists the request headers that decide how much of the answer is sent, and not what it is.
func isCondition(name string) bool {
	switch name {
	case "If-None-Match", "If-Modified-Since", "If-Match", "If-Unmodified-Since", "If-Range", "Range":
		return true
	}
	return false
}

// isHarmless lists the request headers that differ from call to call and say
// nothing of who is asking. Baggage is not one: it can carry a tenant.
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
