// Package body follows the bodies of requests and responses without changing
// what they carry.
package body

import (
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/header"
)

// Discard closes the body of resp, if there is a response. Discarding it again does nothing.
func Discard(resp *http.Response) {
	if resp != nil {
		rc := resp.Body
		resp.Body = http.NoBody
		rc.Close()
	}
}

// CloseRequest closes the body of req, if it has one.
func CloseRequest(req *http.Request) {
	if req.Body != nil {
		req.Body.Close()
	}
}

// Present reports whether req has a body.
func Present(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// IsRPC reports whether req may open a gRPC or Connect stream. Their servers send
// no headers until they have a first message.
func IsRPC(req *http.Request) bool { return Present(req) && header.IsRPC(req.Header) }

// Kind says what to expect of a response's body.
type Kind uint8

const (
	// Untouchable must be handed over as it is. An upgraded connection has to stay
	// writable, and NoBody has no end to wait for.
	Untouchable Kind = iota
	// Empty has no content, by its headers.
	Empty
	// Stream is a tunnel or a declared stream, which may stay quiet for any length of time.
	Stream
	// Ordinary is any other.
	Ordinary
)

// KindOf returns the kind of resp's body.
func KindOf(req *http.Request, resp *http.Response) Kind {
	switch status := resp.StatusCode; {
	case resp.Body == http.NoBody, status == http.StatusSwitchingProtocols:
		return Untouchable
	case header.IsStream(resp.Header), req.Method == http.MethodConnect && status/100 == 2:
		return Stream
	case req.Method == http.MethodHead, status == http.StatusNoContent, status == http.StatusNotModified:
		return Empty
	case resp.ContentLength == 0 && resp.ProtoMajor > 1: // with a stub, 0 may only mean unset
		return Empty
	}
	return Ordinary
}
