package fallback

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"net/http"
	"slices"
	"strings"

	"github.com/resilienthttp/resilienthttp/internal/cache"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
)

// identitySize holds the identity of most requests without an allocation.
const identitySize = 512

// identify appends to id everything that may decide whose answer req gets. Each
// part carries its length, so no crafted value can pass for another request.
func identify(id []byte, req *http.Request) []byte {
	u := req.URL
	var user, host string
	if u.User != nil {
		user = u.User.String()
	}
	if req.Host != u.Host {
		host = req.Host
	}
	addr, _ := hostname.Of(u)
	id = binary.BigEndian.AppendUint16(id, addr.Port)
	for _, part := range [...]string{u.Scheme, addr.Name, host, user, u.Opaque, u.Path, u.RawPath, u.RawQuery} {
		id = appendPart(id, part)
	}

	var room [16]field
	fields := room[:0]
	for name, values := range req.Header {
		if name = http.CanonicalHeaderKey(name); !isHarmless(name) {
			fields = append(fields, field{name, values})
		}
	}
	slices.SortFunc(fields, func(a, b field) int { return strings.Compare(a.name, b.name) })
	for _, f := range fields {
		id = f.appendTo(id)
	}
	return id
}

// identifies reports whether req has the identity id.
func identifies(id []byte, req *http.Request) bool {
	var room [identitySize]byte
	return req.URL != nil && bytes.Equal(id, identify(room[:0], req))
}

// keyOf hashes an identity, so that the cache holds no credential.
func (t *Transport) keyOf(id []byte, req *http.Request) cache.Key {
	if t.cfg.Key != nil {
		id = field{values: []string{t.cfg.Key(req)}}.appendTo(id)
	}
	return cache.Key{Path: t.host.Cache.PathID(t.host.NameFor(req), req.URL.Path), Request: sha256.Sum256(id)}
}

// varied returns a digest of the harmless request headers that vary names, or
// nil if it names none. The others are in the key already.
func varied(vary []string, req *http.Request) *cache.Digest {
	var id []byte
	for name := range header.List(vary) {
		if name = http.CanonicalHeaderKey(name); isHarmless(name) {
			id = field{name, header.Values(req.Header, name)}.appendTo(id)
		}
	}
	if id == nil {
		return nil
	}
	return new(sha256.Sum256(id))
}

type field struct {
	name   string
	values []string
}

func (f field) appendTo(id []byte) []byte {
	id = binary.AppendUvarint(appendPart(id, f.name), uint64(len(f.values)))
	for _, value := range f.values {
		id = appendPart(id, value)
	}
	return id
}

func appendPart(id []byte, part string) []byte {
	return append(binary.AppendUvarint(id, uint64(len(part))), part...)
}

// isHarmless lists the request headers that differ from call to call and say
// nothing of who is asking. Baggage is not one: it can carry a tenant.
func isHarmless(name string) bool {
	switch name {
	case "User-Agent", "Cache-Control", "Pragma",
		"Traceparent", "Tracestate", "B3", "X-B3-Traceid", "X-B3-Spanid", "X-B3-Parentspanid", "X-B3-Sampled",
		"X-B3-Flags", "Uber-Trace-Id", "Sentry-Trace", "X-Amzn-Trace-Id", "X-Cloud-Trace-Context",
		"X-Datadog-Trace-Id", "X-Datadog-Parent-Id", "X-Datadog-Sampling-Priority",
		"Request-Id", "X-Request-Id", "X-Correlation-Id", "Correlation-Id",
		"X-Request-Timeout-Ms", "Grpc-Timeout", "Connect-Timeout-Ms":
		return true
	}
	return false
}
