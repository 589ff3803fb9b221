package identity

import (
	"crypto/sha256"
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
	var owner string
	if r.Owner != nil {
		owner = r.Owner(req)
	}
	return sha256.Sum256(appendParts(make([]byte, 0, usualText), owner, id.keyed))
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
	control := header.ParseCacheControl(resp.Header["Cache-Control"])
	public := control.Public && !control.Private
	return (r.Vouched || public) && resp.Request.URL != nil && id.describes(resp.Request)
}
