package retry

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
)

// withRenewedCookies returns req with the new value of each of its cookies that
// resp sets, as the caller's jar would send it. A server that renews its session
// cookie on every answer accepts the old one no more.
//
// Cookies that req did not carry are not added, since the caller may have no jar.
func withRenewedCookies(req *http.Request, resp *http.Response) *http.Request {
	sent, set := req.Header["Cookie"], resp.Cookies()
	if len(sent) == 0 || len(set) == 0 {
		return req
	}
	pairs := strings.Split(strings.Join(sent, ";"), ";")
	for i := range pairs {
		pairs[i] = strings.TrimSpace(pairs[i])
	}
	for _, c := range set {
		i := slices.IndexFunc(pairs, func(pair string) bool { return strings.HasPrefix(pair, c.Name+"=") })
		switch {
		case i < 0, !pathMatches(req.URL.Path, c.Path):
		case c.MaxAge < 0, c.MaxAge == 0 && !c.Expires.IsZero() && c.Expires.Before(time.Now()):
			pairs = slices.Delete(pairs, i, i+1)
		default:
			pairs[i] = (&http.Cookie{Name: c.Name, Value: c.Value, Quoted: c.Quoted}).String()
		}
	}
	renewed := *req
	renewed.Header = maps.Clone(req.Header)
	if delete(renewed.Header, "Cookie"); len(pairs) > 0 {
		renewed.Header.Set("Cookie", strings.Join(pairs, "; "))
	}
	return &renewed
}

// pathMatches reports whether a cookie's Path covers path (RFC 6265, 5.1.4).
// "/item" covers "/item/7" but not "/items", and an empty Path covers any.
func pathMatches(path, cookiePath string) bool {
	return path == cookiePath || strings.HasPrefix(cmp.Or(path, "/"), strings.TrimSuffix(cookiePath, "/")+"/")
}
