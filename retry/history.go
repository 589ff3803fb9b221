package retry

import (
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

var errAnswerLost = fmt.Errorf("retry: the request was sent, but its answer was lost: %w", io.ErrUnexpectedEOF)

// history is what a call keeps of the results that its retries have replaced, so
// that a repeat never leaves the caller worse off than a single attempt would have.
type history struct {
	// first is the result of the first attempt that the host may have processed, or
	// failing that, of the first that it saw. A repeat may be refused because of that
	// attempt: a DELETE gets a 404 the second time, and a request with a nonce a 401.
	first     stack.Result
	processed bool

	cookies    []string     // the Set-Cookie lines of the replaced responses, in order
	setCookies stack.Result // the latest of those responses that has any
}

// replace takes in a result that a retry has replaced. Its body has been read ahead and closed.
func (h *history) replace(r stack.Result) {
	if lines := header.Cookies(r.Resp); len(lines) > 0 {
		h.cookies, h.setCookies = append(h.cookies, lines...), r
	}
	if r.MayHaveArrived {
		h.keep(r)
	}
}

// keep makes r the first result, if there is none yet or r is the first that the host may have processed.
func (h *history) keep(r stack.Result) {
	processed := !declined(r.Resp)
	if h.arrived() && (h.processed || !processed) {
		return
	}
	h.first, h.processed = r, processed
	if r.Resp != nil && !body.InMemory(r.Resp) {
		h.first.Resp, h.first.Err = nil, errAnswerLost
	}
}

func (h *history) arrived() bool { return h.first.Resp != nil || h.first.Err != nil }

// best returns the latest result, unless an earlier one serves the caller better.
func (h *history) best(latest stack.Result, read bool) stack.Result {
	switch {
	case latest.Class == transport.Success && h.arrived() && mayBeCausedByRepeating(latest.Status(), h.processed, read):
		if read { // the refusal may also be true, so no stale answer may cover it
			h.first.Class = transport.Abandoned
		}
		return h.goBack(latest, h.first)
	case latest.Err != nil && latest.Class != transport.Abandoned && (read || !latest.MayHaveArrived) &&
		h.setCookies.Resp != nil && body.InMemory(h.setCookies.Resp):
		return h.goBack(latest, h.setCookies) // only a response can carry the cookies to the jar
	}
	header.CarryCookies(latest.Resp, h.cookies)
	return latest
}

// goBack discards latest and returns earlier, with the cookies of every response.
func (h *history) goBack(latest, earlier stack.Result) stack.Result {
	if resp := earlier.Resp; resp != nil {
		resp.Header = resp.Header.Clone()
		delete(resp.Header, "Set-Cookie") // its own are among h.cookies
		header.CarryCookies(resp, slices.Concat(h.cookies, header.Cookies(latest.Resp)))
	}
	body.Discard(latest.Resp)
	earlier.Body = body.Untouchable // a copy in memory holds no connection
	return earlier
}

// mayBeCausedByRepeating reports whether an earlier attempt, which the host saw and
// perhaps processed, can be the reason why a repeat got this status.
func mayBeCausedByRepeating(status int, processed, read bool) bool {
	switch status {
	case http.StatusUnauthorized, http.StatusForbidden: // a nonce or a one-time token is spent
		return true
	case http.StatusNotFound:
		return processed && !read
	case http.StatusBadRequest, http.StatusConflict, http.StatusGone, http.StatusPreconditionFailed,
		http.StatusUnprocessableEntity, http.StatusLocked:
		return processed
	}
	return false
}
