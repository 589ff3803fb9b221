package nethttp

import (
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/net/http/httpguts"
)

// Malformed reports whether net/http refuses req, which has failed with err, whatever the host. Its errors for that have no
// type, and it may report the connection that it closed in place of the reason. So this goes by the request where it can.
func Malformed(req *http.Request, err error) bool {
	u := req.URL
	_, badAddress := errors.AsType[*net.AddrError](err)
	switch {
	case badAddress, u.Host == "", u.Scheme != "http" && u.Scheme != "https":
	case req.Method != "" && !httpguts.ValidHeaderFieldName(req.Method): // both are tokens
	case req.Header == nil, !validFields(req.Header), !validFields(req.Trailer, "Content-Length", "Trailer", "Transfer-Encoding"):
	case strings.ContainsFunc(u.RawQuery+u.Opaque, isControl):
	case req.ContentLength != 0 && req.Body == nil:
	default: // the checks that depend on the HTTP version
		return says(err, "invalid Host header", "invalid request :path", "request header: ",
			"request header list larger", "http: ContentLength=", "larger than specified content length")
	}
	return true
}

// validFields reports whether all the fields of h can be sent, and none has a forbidden name.
func validFields(h http.Header, forbidden ...string) bool {
	for name, values := range h {
		valid := httpguts.ValidHeaderFieldName(name) && httpguts.ValidHeaderFieldValue(strings.Join(values, ""))
		if !valid || slices.Contains(forbidden, http.CanonicalHeaderKey(name)) {
			return false
		}
	}
	return true
}

func isControl(r rune) bool { return r < ' ' || r == unicode.MaxASCII }
