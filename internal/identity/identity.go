// Package identity decides whose request a request is. Two requests with one key
// are from the same caller and for the same thing, so an answer to the first may go
// to the second if the [Rule] shares it, and they also agree in Varied and Conditions.
package identity

import (
	"hash/maphash"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// manyFields is how many headers are sorted without an allocation.
const manyFields = 64

// seed is read and never written.
var seed = maphash.MakeSeed()

// Identity is what a request said. A later change to the request's URL or header
// does not alter it.
type Identity struct {
	url     url.URL
	host    string
	fields  []field // by role, and then in a fixed order
	unkeyed int     // how many fields come before the identifying ones
}

type field struct {
	key, name string // as the header map has it, and in canonical form
	role      role
	values    []string
}

// Of returns the identity of req.
//
// Numbers sort far faster than names, so each field gets a rank: its role, a hash of
// its name, and its index. Names with one hash may swap places, which can only cost
// a stale answer.
func Of(req *http.Request) *Identity {
	unsorted, ranks := make([]field, 0, manyFields), make([]uint64, 0, manyFields)
	copies := make([]string, 0, len(req.Header))
	for key, values := range req.Header {
		name := http.CanonicalHeaderKey(key)
		role := roleOf(name)
		ranks = append(ranks, uint64(role)<<62|maphash.String(seed, name)>>34<<32|uint64(len(unsorted)))
		copies = append(copies, values...)
		unsorted = append(unsorted, field{key: key, name: name, role: role, values: copies[len(copies)-len(values):]})
	}
	slices.Sort(ranks)
	id := &Identity{url: *req.URL, host: req.Host, fields: make([]field, len(ranks))}
	for i, rank := range ranks {
		id.fields[i] = unsorted[uint32(rank)]
		if id.fields[i].role != identifying {
			id.unkeyed++
		}
	}
	return id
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
	return Of(req).key("") == id.key("")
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
type role int

const (
	harmless    role = iota // it differs from call to call, and says nothing of who is asking
	condition               // it decides how much of the answer is sent, and not what that is
	identifying             // it may say who is asking, as any unknown header may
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
