package fallback

import (
	"crypto/sha256"
	"encoding/binary"
	"hash/maphash"
	"net/http"
	"net/url"
	"slices"

	"github.com/resilienthttp/resilienthttp/internal/cache"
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

// identity is what a request said, taken before a transport underneath can change it.
type identity struct {
	url    url.URL
	host   string
	fields []field
}

type field struct {
	name   string
	values []string
}

// identify uses room for the fields, if they fit.
func identify(req *http.Request, room []field) identity {
	fields := slices.Grow(room, len(req.Header))
	for name, values := range req.Header {
		fields = append(fields, field{http.CanonicalHeaderKey(name), values})
	}
	return identity{*req.URL, req.Host, fields}
}

// digest hashes everything that may decide whose answer this is, so that the
// cache holds no credential. Each part carries its length, so no crafted value
// can pass for another request.
func (id *identity) digest(owner string) cache.Digest {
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
	if len(id.fields) > usualFields {
		text = slices.Grow(text, len(id.fields)*bytesPerField)
	}
	var order [8 * usualFields]uint64
	for _, rank := range id.rank(order[:0]) {
		text = id.fields[uint32(rank)].appendTo(text)
	}
	return sha256.Sum256(text)
}

// rank puts the fields that matter in a fixed order. Each rank is a hash of
// the name over the field's index, because numbers sort far faster than names.
// Names with one hash may swap places, which can only cost a stale answer.
func (id *identity) rank(ranks []uint64) []uint64 {
	for i, f := range id.fields {
		if !isHarmless(f.name) {
			ranks = append(ranks, maphash.String(seed, f.name)<<32|uint64(i))
		}
	}
	slices.Sort(ranks)
	return ranks
}

// describes reports whether req has the same digest as id.
func (id *identity) describes(req *http.Request) bool {
	if req.URL == nil {
		return false
	}
	untouched := *req.URL == id.url && req.Host == id.host && len(req.Header) == len(id.fields) &&
		!slices.ContainsFunc(id.fields, func(f field) bool { return !slices.Equal(f.values, req.Header[f.name]) })
	if untouched {
		return true
	}
	other := identify(req, nil)
	return other.digest("") == id.digest("")
}

func (id *identity) values(name string) []string {
	for _, f := range id.fields {
		if f.name == name {
			return f.values
		}
	}
	return nil
}

// varied returns a digest of the harmless request headers that vary names, or
// nil if it names none. The others are in the key already.
func (id *identity) varied(vary []string) *cache.Digest {
	var text []byte
	for name := range header.List(vary) {
		if name = http.CanonicalHeaderKey(name); isHarmless(name) {
			text = field{name, id.values(name)}.appendTo(text)
		}
	}
	if text == nil {
		return nil
	}
	return new(sha256.Sum256(text))
}

func (t *Transport) keyOf(id *identity, req *http.Request) cache.Key {
	var owner string
	if t.cfg.Key != nil {
		owner = t.cfg.Key(req)
	}
	return cache.Key{Path: t.host.Cache.PathID(t.host.NameFor(req), req.URL.Path), Request: id.digest(owner)}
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
