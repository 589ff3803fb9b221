package stack

import (
	"errors"
	"net"
	"net/http"
	"strings"
	"unicode"

	"golang.org/x/net/http/httpguts"

	"github.com/resilienthttp/resilienthttp/internal/nethttp"
)

const methodQuery = "QUERY" // RFC 10008

// IsRead reports whether the method of req asks the host to change nothing.
func IsRead(req *http.Request) bool {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, methodQuery:
		return true
	}
	return false
}

// IsGet reports whether req is a GET, which an empty method also means.
func IsGet(req *http.Request) bool { return req.Method == http.MethodGet || req.Method == "" }

// malformed reports whether net/http refuses req whatever the host. Its errors
// for that have no type, so the request is looked at once it has failed.
func malformed(req *http.Request, err error) bool {
	u := req.URL
	_, badAddress := errors.AsType[*net.AddrError](err)
	switch {
	case badAddress, u.Host == "", u.Scheme != "http" && u.Scheme != "https":
	case req.Method != "" && !httpguts.ValidHeaderFieldName(req.Method): // both are tokens
	case req.Header == nil, !validFields(req.Header), !validFields(req.Trailer), forbiddenTrailer(req.Trailer):
	case strings.ContainsFunc(u.RawQuery+u.Opaque, isControl):
	case req.ContentLength != 0 && req.Body == nil:
	case nethttp.IsBadRequest(err):
	default:
		return false
	}
	return true
}

// forbiddenTrailer does not go by the error, since net/http may report the
// connection that it closed in place of the reason.
func forbiddenTrailer(trailer http.Header) bool {
	for name := range trailer {
		switch http.CanonicalHeaderKey(name) {
		case "Content-Length", "Trailer", "Transfer-Encoding":
			return true
		}
	}
	return false
}

func validFields(h http.Header) bool {
	for name, values := range h {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(strings.Join(values, "")) {
			return false
		}
	}
	return true
}

func isControl(r rune) bool { return r < ' ' || r == unicode.MaxASCII }
