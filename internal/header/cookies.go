package header

import (
	"maps"
	"net/http"
)

// WithCookies returns a copy of h whose Set-Cookie lines are lines. It is how the
// cookies of a response that is discarded still reach the caller's jar.
func WithCookies(h http.Header, lines []string) http.Header {
	with := make(http.Header, len(h)+1)
	maps.Copy(with, h)
	with["Set-Cookie"] = lines
	return with
}
