package retry

import (
	"fmt"
	"io"
	"net/http"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

var errAnswerLost = fmt.Errorf("retry: the request was sent, but its answer was lost: %w", io.ErrUnexpectedEOF)

// earlier is the result of an attempt that reached the host, kept in case a
// repeat is refused because of that very attempt. A DELETE whose answer is lost
// gets a 404 the second time, and a request with a nonce gets a 401.
type earlier struct {
	resp  *http.Response
	err   error
	class transport.Class
	// processed says that the host may have acted on the request, and not only seen it.
	processed bool
}

func (e *earlier) exists() bool { return e.resp != nil || e.err != nil }

// keep stores a result that a repeat is about to replace, unless an attempt
// before it explains as much. A response must have been read ahead, if it has a body.
func (e *earlier) keep(resp *http.Response, err error, class transport.Class) {
	processed := !declined(resp)
	if e.exists() && (e.processed || !processed) {
		return
	}
	*e = earlier{resp, err, class, processed}
	if resp != nil && !body.InMemory(resp) { // the rest of its body is about to be closed
		e.resp, e.err = nil, errAnswerLost
	}
}

// explains reports whether the earlier attempt can have caused the status of a repeat.
func (e *earlier) explains(repeat *http.Response, read bool) bool {
	switch stack.Status(repeat) {
	case http.StatusUnauthorized, http.StatusForbidden: // a nonce or a one-time token is spent
		return e.exists()
	case http.StatusNotFound:
		return e.processed && !read
	case http.StatusBadRequest, http.StatusConflict, http.StatusGone, http.StatusPreconditionFailed,
		http.StatusUnprocessableEntity, http.StatusLocked:
		return e.processed
	}
	return false
}
