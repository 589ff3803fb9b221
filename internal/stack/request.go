package stack

import "net/http"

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
