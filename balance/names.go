package balance

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/resilienthttp/resilienthttp/internal/hostname"
)

// The group in the middle of these patterns is a URL.
var (
	wholeValue    = regexp.MustCompile(`^()(.*)()$`)
	linkTarget    = regexp.MustCompile(`(<)([^>]*)(>)`)
	refreshTarget = regexp.MustCompile(`(?i)(url\s*=\s*['"]?)([^'"]*)()`)
)

// cookieScope matches the Domain or Path attribute of a cookie, and gives its name and its value.
var cookieScope = regexp.MustCompile(`(?i);\s*(domain|path)\s*=([^;]*)`)

// namingFields are the response headers that can name an endpoint. Rename is given the groups of each match.
var namingFields = [...]struct {
	name    string
	pattern *regexp.Regexp
	rename  func(r renamer, groups []string) string
}{
	{"Location", wholeValue, renamer.reference},
	{"Content-Location", wholeValue, renamer.reference},
	{"Operation-Location", wholeValue, renamer.reference},
	{"Link", linkTarget, renamer.reference},
	{"Refresh", refreshTarget, renamer.reference},
	{"Set-Cookie", cookieScope, renamer.cookieAttribute},
}

// renamer makes a response from an endpoint work under the name that the caller used. Otherwise a
// redirect would leave that name, and with it the policy and the credentials, and a jar would refuse the cookies.
type renamer struct {
	*location
	logical *http.Request // as it was before it was directed to the endpoint
}

// rename changes the header of resp wherever that names the endpoint.
func (r renamer) rename(resp *http.Response) {
	for _, field := range &namingFields {
		values := resp.Header[field.name]
		var renamed []string
		for _, value := range values {
			renamed = append(renamed, field.pattern.ReplaceAllStringFunc(value, func(match string) string {
				return field.rename(r, field.pattern.FindStringSubmatch(match))
			}))
		}
		if !slices.Equal(renamed, values) {
			resp.Header = maps.Clone(resp.Header) // a transport underneath may keep the original
			resp.Header[field.name] = renamed
		}
	}
}

func (r renamer) reference(groups []string) string { return groups[1] + r.url(groups[2]) + groups[3] }

// url returns a reference as the caller needs it. One that leads elsewhere, or out of the prefix, stays as it is.
func (r renamer) url(text string) string {
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil {
		return text
	}
	rest := strings.TrimSpace(text) // what follows the host, kept to the letter
	var origin string
	if u.Host != "" {
		if u.Scheme = cmp.Or(u.Scheme, r.scheme); !r.names(u) {
			return text
		}
		_, rest, _ = strings.Cut(rest, "//")
		rest = rest[strings.IndexAny(rest+"/", "/?#"):]
		origin = r.logical.URL.Scheme + "://" + r.logical.URL.Host
	}
	rest, under := cutPrefix(rest, r.rawPrefix)
	if !under || origin == "" && strings.HasPrefix(rest, "//") { // that would be read as a host
		return text
	}
	return origin + rest
}

// names reports whether u leads to the endpoint. A server at an IP address is sent the
// caller's name, to which it may add its own scheme and port.
func (r renamer) names(u *url.URL) bool {
	addr, _ := hostname.Of(u)
	logical, _ := hostname.Of(&url.URL{Scheme: r.scheme, Host: r.logical.URL.Host})
	echoesName := r.isIP && !hasOwnHost(r.logical) && addr.Name == logical.Name
	return u.Scheme == r.scheme && (addr == r.addr || echoesName && (addr.Port == logical.Port || addr.Port == r.addr.Port))
}

// cookieAttribute returns a match of cookieScope as the caller's jar needs it.
// Without a Domain, a cookie is for the name that the caller used.
func (r renamer) cookieAttribute(groups []string) string {
	value := strings.TrimSpace(groups[2])
	if strings.EqualFold(groups[1], "path") {
		if rest, under := cutPrefix(value, r.rawPrefix); under && r.prefix != "" {
			return "; Path=" + rest
		}
		if _, above := cutPrefix(r.rawPrefix, strings.TrimRight(value, "/")); above && len(value) > 1 {
			return "; Path=/"
		}
		return groups[0]
	}
	covers := func(name string) bool {
		return strings.HasSuffix("."+strings.ToLower(name), "."+strings.ToLower(strings.TrimPrefix(value, ".")))
	}
	jarName := (&url.URL{Host: cmp.Or(r.logical.Host, r.logical.URL.Host)}).Hostname() // as http.Client has it
	if covers(r.addr.Name) && !covers(jarName) {
		return ""
	}
	return groups[0]
}

// cutPrefix returns a path, with any query, less a prefix of whole segments. It reports whether the path has that prefix.
func cutPrefix(path, prefix string) (rest string, ok bool) {
	switch rest, ok = strings.CutPrefix(path, prefix); {
	case !ok, prefix == "", strings.HasPrefix(rest, "/"):
		return rest, ok
	case rest == "", rest[0] == '?', rest[0] == '#':
		return "/" + rest, true
	}
	return path, false
}
