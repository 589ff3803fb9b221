// Package identity decides whose request a request is. Two requests with one key
// are from the same caller and for the same thing, so an answer to the first may go
// to the second if the [Rule] shares it, and they also agree in Varied and Conditions.
package identity

import (
	"crypto/sha256"
	"encoding/binary"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
)

// Digest stands for text that must be compared but not kept, such as credentials.
type Digest = [sha256.Size]byte

// Identity is what a request said. A later change to the request's URL or header
// map does not alter it. It is for one goroutine at a time.
type Identity struct {
	url    url.URL
	host   string
	fields []field // sorted by name
	text   []byte  // room for what is hashed
}

type field struct {
	key, name string // as the header map has it, and in canonical form
	role      role
	values    []string
}

// spares holds identities with the names of their last request's headers, but no
// values. The next request mostly has the same names, which are then sorted already.
var spares = sync.Pool{New: func() any { return new(Identity) }}

// Of returns the identity of req, which should be released after use.
func Of(req *http.Request) *Identity {
	id := spares.Get().(*Identity)
	id.url, id.host = *req.URL, req.Host
	if !id.takeValues(req.Header) {
		id.fields = id.fields[:0]
		for key, values := range req.Header {
			name := http.CanonicalHeaderKey(key)
			id.fields = append(id.fields, field{key, name, roleOf(name), values})
		}
		slices.SortFunc(id.fields, func(a, b field) int { return strings.Compare(a.name, b.name) })
	}
	return id
}

// takeValues fills the fields from h, and reports false unless h has exactly their keys.
func (id *Identity) takeValues(h http.Header) bool {
	same := len(h) == len(id.fields)
	for i := 0; same && i < len(id.fields); i++ {
		id.fields[i].values, same = h[id.fields[i].key]
	}
	return same
}

// Release gives up id, which may be nil.
func (id *Identity) Release() {
	if id != nil {
		for i := range id.fields {
			id.fields[i].values = nil
		}
		id.url = url.URL{}
		spares.Put(id)
	}
}

// key hashes everything that may decide whose answer this is. The owner is what the
// user says of that, if anything.
func (id *Identity) key(owner string) Digest {
	u := &id.url
	var user, host string
	if u.User != nil {
		user = u.User.String()
	}
	if id.host != u.Host {
		host = id.host
	}
	addr, _ := hostname.Of(u)
	text := binary.BigEndian.AppendUint16(id.text[:0], addr.Port)
	text = appendParts(text, owner, u.Scheme, addr.Name, host, user, u.Opaque, u.Path, u.RawPath, u.RawQuery)
	return id.digest(text, func(f *field) bool { return f.role == identifying })
}

// Varied returns a digest of the request headers that vary names and the key leaves out.
func (id *Identity) Varied(vary []string) Digest {
	if len(vary) == 0 {
		return Digest{}
	}
	return id.digest(id.text[:0], func(f *field) bool { return f.role != identifying && header.Has(vary, f.name) })
}

// Conditions returns a digest of the headers that make the request conditional or
// partial. It is zero if there are none.
func (id *Identity) Conditions() Digest {
	return id.digest(id.text[:0], func(f *field) bool { return f.role == condition })
}

// digest hashes text and the chosen fields. It is zero if there is nothing to hash.
func (id *Identity) digest(text []byte, chosen func(*field) bool) Digest {
	for i := range id.fields {
		if f := &id.fields[i]; chosen(f) {
			text = binary.AppendUvarint(appendParts(text, f.name), uint64(len(f.values)))
			text = appendParts(text, f.values...)
		}
	}
	if len(text) == 0 {
		return Digest{}
	}
	id.text = text
	defer clear(text)
	return sha256.Sum256(text)
}

// appendParts gives each part its length, so that no crafted value can pass for another request.
func appendParts(text []byte, parts ...string) []byte {
	for _, part := range parts {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	return text
}

// describes reports whether req has the same key as id.
func (id *Identity) describes(req *http.Request) bool {
	if req.URL == nil {
		return false
	}
	untouched := *req.URL == id.url && req.Host == id.host && len(req.Header) == len(id.fields)
	for i := 0; untouched && i < len(id.fields); i++ {
		values, ok := req.Header[id.fields[i].key]
		untouched = ok && slices.Equal(values, id.fields[i].values)
	}
	if untouched {
		return true
	}
	other := Of(req)
	defer other.Release()
	return other.key("") == id.key("")
}

// Values returns the values of a header, whose name must be in canonical form.
func (id *Identity) Values(name string) []string {
	for i := range id.fields {
		if id.fields[i].name == name {
			return id.fields[i].values
		}
	}
	return nil
}

// IsOneOff reports whether the key is unlikely ever to come again, because the
// request is signed with a time or a nonce, as in X-Amz-Date.
func (id *Identity) IsOneOff() bool {
	return slices.ContainsFunc(id.fields, func(f field) bool {
		switch f.name[strings.LastIndexByte(f.name, '-')+1:] {
		case "Date", "Timestamp", "Nonce", "Signature":
			return true
		}
		return false
	})
}

// role is what a request header does to the answer.
type role uint8

const (
	identifying role = iota // it may say who is asking, as any unknown header may
	condition               // it decides how much of the answer is sent, and not what that is
	harmless                // it differs from call to call, and says nothing of who is asking
)

// roleOf does not take Baggage for harmless, since that can carry a tenant.
func roleOf(name string) role {
	switch name {
	case "If-None-Match", "If-Modified-Since", "If-Match", "If-Unmodified-Since", "If-Range", "Range":
		return condition
	case "User-Agent", "Cache-Control", "Pragma",
		"Traceparent", "Tracestate", "B3", "X-B3-Traceid", "X-B3-Spanid", "X-B3-Parentspanid", "X-B3-Sampled",
		"X-B3-Flags", "Uber-Trace-Id", "Sentry-Trace", "X-Amzn-Trace-Id", "X-Cloud-Trace-Context",
		"X-Datadog-Trace-Id", "X-Datadog-Parent-Id", "X-Datadog-Sampling-Priority",
		"Cf-Ray", "X-Amz-Cf-Id", "X-Request-Start", "Request-Id", "X-Request-Id", "X-Correlation-Id", "Correlation-Id",
		"X-Request-Timeout-Ms", "Grpc-Timeout", "Connect-Timeout-Ms", "X-Envoy-Expected-Rq-Timeout-Ms":
		return harmless
	}
	return identifying
}
