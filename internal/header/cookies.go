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
// Set-Cookie lines of resp, so that they still reach the caller's jar. It leaves out
// a line that resp has too. A nil resp is left alone.
func CarryCookies(resp *http.Response, lines []string) {
	if resp == nil || len(lines) == 0 {
		return
	}
	h := http.Header{} // a stub may give one header to many callers
	maps.Copy(h, resp.Header)
	own := Cookies(resp)
	repeated := func(line string) bool { return slices.Contains(own, line) }
	h["Set-Cookie"] = append(slices.DeleteFunc(slices.Clone(lines), repeated), own...)
	resp.Header = h
}
