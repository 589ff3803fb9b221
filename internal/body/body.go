// Package body follows the bodies of requests and responses without changing
// what they carry.
package body

import (
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/nethttp"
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

// closeGrace is how long a Close is put off for a Read, where a plain client would have closed at once.
const closeGrace = time.Second

// Wrapper is a response body of ours around another. It allows a Close during a Read if that one does.
type Wrapper interface {
	// Inner returns the body that is being read.
	Inner() io.ReadCloser
	// Abandon says that the reader has given up. It cancels what a Read may be waiting for, and closes nothing.
	Abandon()
}

// closableDuringRead reports whether rc is known to allow a Close while a Read
// is in progress. Many readers do not: one that returns its buffers to a pool
// on Close, as a signer or a decompressor does, crashes in that Read.
func closableDuringRead(rc io.ReadCloser) bool {
	switch rc := rc.(type) {
	case *io.PipeReader, *os.File, net.Conn:
		return true
	case *Prefetched:
		return closableDuringRead(rc.rc)
	case Wrapper:
		return closableDuringRead(rc.Inner())
	}
	return nethttp.IsResponseBody(rc)
}

// Interrupt ends a Read that is blocked in the response body rc, by whatever
// means are safe: it cancels the attempt, and closes rc only if rc allows that.
// The body still has to be closed once the Read has returned.
func Interrupt(rc io.ReadCloser) {
	if w, ok := rc.(Wrapper); ok {
		w.Abandon()
		Interrupt(w.Inner())
	} else if closableDuringRead(rc) {
		rc.Close()
	}
}
