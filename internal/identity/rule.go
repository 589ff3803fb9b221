package identity

import (
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/header"
)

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
		return id.key("")
	}
	return id.key(r.Owner(req))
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
	return (r.Vouched || isPublic(resp.Header)) && id.describes(resp.Request)
}

// isPublic reports whether the header of a response offers it to any caller.
func isPublic(h http.Header) bool {
	var public, private bool
	for _, line := range h["Cache-Control"] {
		header.EachDirective(line, func(name, _ string) {
			public, private = public || header.Is(name, "public"), private || header.Is(name, "private")
		})
	}
	return public && !private
}
