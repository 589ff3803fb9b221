package balance

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/resilienthttp/resilienthttp/internal/hostname"
)

// location is a listed endpoint. The zero location is wherever the request points.
type location struct {
	scheme, host      string // host is as it was written, in lower case
	prefix, rawPrefix string // the path with no last slash, and its escaped form
	addr              hostname.Addr
	isIP              bool
	id                string // the same for every spelling of the location
}

func parse(text string) (location, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	addr, hasHost := hostname.Of(u)
	switch lower := strings.ToLower(strings.TrimSpace(text)); {
	case !strings.HasPrefix(lower, "http://") && !strings.HasPrefix(lower, "https://"):
		return location{}, errors.New(`must begin with "http://" or "https://"`)
	case strings.Contains(text, "@"):
		return location{}, errors.New("must have no user name or password")
	case err != nil:
		return location{}, fmt.Errorf("must be a URL: %w", errors.Unwrap(err))
	case !hasHost, addr.Port == 0, strings.ContainsAny(addr.Name, "*,"), strings.Contains(addr.Name, ":") && u.Host[0] != '[':
		return location{}, errors.New("must have one host, and a port from 1 to 65535 if any")
	case u.RawQuery != "", u.Fragment != "":
		return location{}, errors.New("must have no query or fragment")
	case strings.Contains(u.Path, ":/"):
		return location{}, errors.New("must be one URL; list each endpoint by itself")
	}
	l := location{scheme: u.Scheme, host: strings.ToLower(u.Host), addr: addr}
	l.prefix, l.rawPrefix = strings.TrimRight(u.Path, "/"), strings.TrimRight(u.EscapedPath(), "/")
	l.isIP = u.Host[0] == '[' || strings.Trim(addr.Name, "0123456789.") == ""
	l.id = fmt.Sprintf("%s %s %d %s", l.scheme, addr.Name, addr.Port, l.prefix)
	return l, nil
}

// direct returns req as it is sent to l.
func (l *location) direct(req *http.Request) *http.Request {
	if l.host == "" {
		return req
	}
	sent := &struct { // one allocation for both
		http.Request
		url url.URL
	}{*req, *req.URL}
	sent.URL, sent.url.Scheme, sent.url.Host = &sent.url, l.scheme, l.host
	if l.prefix != "" {
		l.addPrefix(sent.URL)
	}
	switch {
	case hasOwnHost(req):
	case l.isIP:
		sent.Host = req.URL.Host
	default:
		sent.Host = l.host
	}
	return &sent.Request
}

// hasOwnHost reports whether the caller has chosen the Host header of req.
func hasOwnHost(req *http.Request) bool { return req.Host != "" && req.Host != req.URL.Host }

// addPrefix puts the path of u under the prefix. Dot segments are resolved first, so that none can lead out of it.
func (l *location) addPrefix(u *url.URL) {
	target := targetOf(u)
	if strings.Contains(target.Path+"/", "/../") {
		target = &url.URL{Path: path.Clean(target.Path)}
	}
	u.Opaque, u.Path, u.RawPath = "", l.prefix+target.Path, l.rawPrefix+target.EscapedPath()
}

// targetOf returns a URL with the path that u asks for, also if that is in Opaque.
func targetOf(u *url.URL) *url.URL {
	target, err := url.ParseRequestURI(u.RequestURI())
	if err != nil {
		return &url.URL{Path: "/" + u.Path}
	}
	return target
}
