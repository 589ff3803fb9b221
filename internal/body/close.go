package body

import (
	"io"
	"net"
	"os"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/nethttp"
)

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
