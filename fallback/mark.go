package fallback

import (
	"net/http"
	"strings"
)

// Our answers end their Cache-Status (RFC 9211) with one of these.
const (
	staleMark   = "resilienthttp; "
	respondMark = "resilienthttp-respond"
)

// IsStale reports whether resp is a stored copy served in place of a failure.
// Its Age header says how old it is.
func IsStale(resp *http.Response) bool { return strings.HasPrefix(lastMark(resp), staleMark) }

// IsFallback reports whether resp is not the host's own answer: it is stale, or comes from Respond.
func IsFallback(resp *http.Response) bool {
	mark := lastMark(resp)
	return mark == respondMark || strings.HasPrefix(mark, staleMark)
}

func lastMark(resp *http.Response) string {
	if resp == nil {
		return ""
	}
	members := resp.Header["Cache-Status"]
	if len(members) == 0 {
		return ""
	}
	return members[len(members)-1]
}
