package retry

import (
	"cmp"
	"maps"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"slices"
	"strings"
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
	replaced, renewed := askJar(req, set)
	var pairs []string
	for pair := range strings.SplitSeq(strings.Join(sent, ";"), ";") {
		pair = strings.TrimSpace(pair)
		name, _, _ := strings.Cut(pair, "=")
		if take(&replaced, name) == nil {
			pairs = append(pairs, pair)
		} else if c := take(&renewed, name); c != nil {
			pairs = append(pairs, c.String())
		}
	}
	next := *req
	next.Header = maps.Clone(req.Header)
	if delete(next.Header, "Cookie"); len(pairs) > 0 {
		next.Header.Set("Cookie", strings.Join(pairs, "; "))
	}
	return &next
}

// askJar returns the cookies for req that set would replace in a jar, and those
// that the jar would send afterwards. A request does not show the Domain and Path
// of its cookies, so they are taken to be the same as in set.
func askJar(req *http.Request, set []*http.Cookie) (replaced, renewed []*http.Cookie) {
	u := jarURL(req)
	jar, _ := cookiejar.New(nil) // it never fails
	for _, c := range set {
		jar.SetCookies(u, []*http.Cookie{{Name: c.Name, Domain: c.Domain, Path: c.Path}})
	}
	replaced = jar.Cookies(u)
	jar.SetCookies(u, set)
	return replaced, jar.Cookies(u)
}

// jarURL returns the URL by which the caller's jar knows req. Secure is no bar to renewing
// a cookie that req already carries, as it may on a hop without TLS behind a proxy.
func jarURL(req *http.Request) *url.URL {
	host := cmp.Or(req.Host, req.URL.Host) // as http.Client does
	if req.RequestURI != "" {              // a proxy is forwarding req, and the browser's jar goes by the public name
		host = cmp.Or(req.Header.Get("X-Forwarded-Host"), host)
	}
	return &url.URL{Scheme: "https", Host: host, Path: req.URL.Path}
}

// take removes the first cookie with that name and returns it, or nil if there is none.
func take(cookies *[]*http.Cookie, name string) *http.Cookie {
	for i, c := range *cookies {
		if c.Name == name {
			*cookies = slices.Delete(*cookies, i, i+1)
			return c
		}
	}
	return nil
}
