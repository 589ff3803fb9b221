// Package identity decides whose request a request is. Two requests with one key
// are from the same caller and for the same thing, so an answer to the first may go
// to the second if the [Rule] shares it, and they also agree in Varied and Conditions.
package identity

import (
	"crypto/sha256"
	"encoding/binary"
	"hash/maphash"
	"net/http"
	"net/url"
	"slices"

	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
)

// Digest stands for text that must be compared but not kept, such as credentials.
type Digest = [sha256.Size]byte

// The room on the stack for a request's header lines, for their ranks, and for the text that is hashed.
const (
	usualLines = 16
	usualRanks = 64
	usualText  = 2048
)

// seed is read and never written.
var seed = maphash.MakeSeed()

// Identity is what a request said. A later change to the request's URL or header
// does not alter it.
type Identity struct {
	keyed   Digest       // of everything that may say who is asking, and for what
	unkeyed header.Lines // the other header lines, in a fixed order

	// These show quickly that a request has not changed.
	url       url.URL
	host      string
	lines     header.Lines // with their names in canonical form
	respelled bool         // the request has some name in another form
}

// Of returns the identity of req. It is short enough to be inlined, which puts the lines on the caller's stack.
func Of(req *http.Request) Identity { return of(req, make(header.Lines, 0, usualLines)) }

func of(req *http.Request, room header.Lines) (id Identity) {
	id.url, id.host, id.lines = *req.URL, req.Host, header.AppendLines(room, req.Header)
	id.unkeyed = id.lines[len(id.lines):] // the rest of the room

	// Numbers sort far faster than names, so each line has a rank: a hash of its name, and then its index.
	// Two names with one hash may swap places, which can only make equal requests look different.
	ranks := make([]uint64, 0, usualRanks)
	for i, line := range id.lines {
		name := http.CanonicalHeaderKey(line.Name)
		if name != line.Name {
			id.lines[i].Name, id.respelled = name, true
		}
		ranks = append(ranks, maphash.String(seed, name)<<32|uint64(i))
	}
	slices.Sort(ranks)

	text := appendTarget(make([]byte, 0, usualText), req)
	for _, rank := range ranks {
		if line := id.lines[uint32(rank)]; isCondition(line.Name) || isHarmless(line.Name) {
			id.unkeyed = append(id.unkeyed, line)
		} else {
			text = appendParts(text, line.Name, line.Value)
		}
	}
	id.keyed = sha256.Sum256(text)
	return id
}

// describes reports whether req has the same key as id.
func (id *Identity) describes(req *http.Request) bool {
	untouched := *req.URL == id.url && req.Host == id.host && !id.respelled && id.lines.Match(req.Header)
	return untouched || Of(req).keyed == id.keyed
}

// appendTarget appends what req asks for.
func appendTarget(text []byte, req *http.Request) []byte {
	u := req.URL
	addr, _ := hostname.Of(u)
	otherHost := req.Host
	if otherHost == u.Host { // addr stands for that, however it is spelled
		otherHost = ""
	}
	text = binary.BigEndian.AppendUint16(text, addr.Port)
	return appendParts(text, u.Scheme, addr.Name, otherHost, u.User.String(), u.Opaque, u.Path, u.RawPath, u.RawQuery)
}

// appendParts puts its length before each part, so that no crafted value can pass for another request.
func appendParts(text []byte, parts ...string) []byte {
	for _, part := range parts {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	return text
}

// Values returns the values of a header that the key leaves out, such as Cache-Control.
func (id *Identity) Values(name string) []string { return id.unkeyed.Values(name) }

// Varied returns a digest of the request headers that vary names and the key leaves out.
func (id *Identity) Varied(vary []string) Digest {
	return id.digest(func(name string) bool { return header.Has(vary, name) })
}

// Conditions returns a digest of the headers that make the request conditional or
// partial. It is zero if there are none.
func (id *Identity) Conditions() Digest { return id.digest(isCondition) }

func (id *Identity) digest(chosen func(name string) bool) Digest {
	var text []byte
	for _, line := range id.unkeyed {
		if chosen(line.Name) {
			text = appendParts(text, line.Name, line.Value)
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

// Rule says when equal requests are one caller's. Over an opaque transport they
// may not be, since it can pick credentials by context; see stack.Opaque.
type Rule struct {
	Owner   func(*http.Request) string // the user's word on whose request it is; may be nil
	Opaque  bool
	Vouched bool // the user has said that the transport adds no credentials unseen
}

// Key returns the key of req, whose identity is id.
func (r *Rule) Key(id *Identity, req *http.Request) Digest {
	if r.Owner == nil {
		return id.keyed
	}
	return sha256.Sum256(slices.Concat(id.keyed[:], []byte(r.Owner(req))))
}

// Shares reports whether resp, which came for the request id, may go to whoever sends
// an equal request. Resp is nil for an error. Replaced is as in stack.Origin.
func (r *Rule) Shares(id *Identity, resp *http.Response, replaced bool) bool {
	switch {
	case !r.Opaque && !replaced, r.Owner != nil:
		return true
	case resp == nil:
		return r.Vouched
	}
	return (r.Vouched || isPublic(resp.Header)) && resp.Request.URL != nil && id.describes(resp.Request)
}

func isPublic(h http.Header) bool {
	control := header.ParseCacheControl(h["Cache-Control"])
	return control.Public && !control.Private
}
