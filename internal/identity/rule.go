package identity

import "net/http"

// Rule says when equal requests are one caller's. Over an opaque transport they
// may not be, since it can pick credentials by context.
type Rule struct {
	Key     func(*http.Request) string // the user's word on whose request it is; may be nil
	Opaque  bool
	Vouched bool // the user has said that the transport adds no credentials unseen
	// Public reports whether a response's header offers it to any caller.
	Public func(http.Header) bool
}

// Owner returns what [Identity.Digest] is to be given for req.
func (r *Rule) Owner(req *http.Request) string {
	if r.Key == nil {
		return ""
	}
	return r.Key(req)
}

// Allows reports whether resp, which is nil for an error, may go to whoever sends an equal request.
func (r *Rule) Allows(resp *http.Response) bool {
	return !r.Opaque || r.Key != nil || r.Vouched || resp != nil && r.Public(resp.Header)
}

// Altered reports whether the transport was seen to change the request id, for which resp came.
func (r *Rule) Altered(id *Identity, resp *http.Response) bool {
	return r.Opaque && r.Key == nil && !id.Describes(resp.Request)
}
