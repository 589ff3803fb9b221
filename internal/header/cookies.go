package header

import (
	"maps"
	"net/http"
	"slices"
)

// Cookies returns the Set-Cookie lines of resp, which may be nil.
func Cookies(resp *http.Response) []string {
	if resp == nil {
		return nil
	}
	return resp.Header["Set-Cookie"]
}

// CarryCookies puts lines, from responses that were discarded, before the
// Set-Cookie lines of resp, so that they still reach the caller's jar. A nil resp is left alone.
func CarryCookies(resp *http.Response, lines []string) {
	if resp == nil || len(lines) == 0 {
		return
	}
	h := http.Header{} // a stub may give one header to many callers
	maps.Copy(h, resp.Header)
	h["Set-Cookie"] = slices.Concat(lines, Cookies(resp))
	resp.Header = h
}
